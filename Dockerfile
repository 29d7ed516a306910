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
# These V8 flags keep memory low. The figures are from `npm run bench`.
# - The two semi-space flags fix the young generation at 4 MB, which holds a batch of reviews.
# - --no-separate-gc-phases collects the young generation while the old one is being marked, as Node 22 does. Without
#   the flag, Node 24 lets the young generation overflow by 20 MB under load.
# - --no-maglev turns off the middle-tier compiler, whose working memory is never given back. It lowers the RSS of a
#   replica that watches a cluster from 115 to 95 MiB.
# - --heap-growing-percent=20 collects the old generation long before it reaches four times its live size. It lowers the
#   peak RSS with 5,000 Nodes from 182 to 123 MiB.
ENTRYPOINT ["node", "--min-semi-space-size=4", "--max-semi-space-size=4", "--no-separate-gc-phases", "--no-maglev", "--heap-growing-percent=20", "/app/main.js"]
CMD ["serve"]
