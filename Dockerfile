# The bundle is plain JavaScript, so one native build serves amd64 and arm64.
FROM --platform=$BUILDPLATFORM node:24-alpine AS build
WORKDIR /build
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY tsconfig.json ./
COPY scripts/build.mjs scripts/
COPY src src/
RUN npm run build

FROM node:24-alpine
COPY --from=build /build/dist /app/
ENV NODE_ENV=production
USER 65532:65532
EXPOSE 9443 8080
# These V8 flags keep memory and the cost of a review low. `npm run bench` runs with them.
# - The two semi-space flags fix each half of the young generation at 8 MB. With 2 MB, RSS is about 12 MiB lower, and a
#   review takes about a tenth longer.
# - --no-separate-gc-phases collects the young generation while the old one is being marked, as Node 22 does. Without
#   the flag, Node 24 lets the young generation overflow by 20 MB under load.
# - --no-allocation-site-pretenuring starts every object in the young generation. After a burst of reviews that wait
#   for Hetzner, V8 would start parts of every later review in the old one, where they keep the whole review alive.
# - --no-maglev turns off the middle-tier compiler, whose working memory is never given back.
# - --v8-pool-size=1 gives the compiler and the collector one thread, since each thread keeps the memory that it used.
# - --heap-growing-percent=20 collects the old generation long before it reaches four times its live size.
ENTRYPOINT ["node", "--min-semi-space-size=8", "--max-semi-space-size=8", "--no-allocation-site-pretenuring", "--no-maglev", "--v8-pool-size=1", "--heap-growing-percent=20", "/app/main.js"]
CMD ["serve"]
