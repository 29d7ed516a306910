# The bundle is plain JavaScript, so one native build serves amd64 and arm64.
FROM --platform=$BUILDPLATFORM node:24-alpine AS build
WORKDIR /build
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY tsconfig.json ./
COPY scripts/build.mjs scripts/
COPY src src/
COPY manifests/chart/values.schema.json manifests/chart/
RUN npm run build

FROM node:24-alpine
COPY --from=build /build/dist /app/
ENV NODE_ENV=production
USER 65532:65532
EXPOSE 9443 8080
# Node 24 and 26 both take these V8 flags, and each gains 5% or more in `npm run bench -- flags`.
# - --max-semi-space-size=8 limits each half of the young generation to 8 MB.
# - --no-allocation-site-pretenuring starts every object in the young generation. After a burst of reviews that wait
#   for Hetzner, V8 would start parts of every later review in the old one, where they keep the whole review alive.
# - --no-maglev turns off the middle-tier compiler, whose working memory is never given back.
# - --invocation-count-for-turbofan=400 makes up for that: a webhook's code is optimised after hundreds of reviews, and
#   not thousands.
# - --heap-growing-percent=20 collects the old generation long before it reaches four times its live size.
ENTRYPOINT ["node", "--max-semi-space-size=8", "--no-allocation-site-pretenuring", "--no-maglev", "--invocation-count-for-turbofan=400", "--heap-growing-percent=20", "/app/main.js"]
CMD ["serve"]
