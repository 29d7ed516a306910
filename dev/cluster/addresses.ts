// These ranges exist only inside the cluster's network namespace, which has no route out. The first is also the
// simulated private network, so a server's private address is its guest's.
export const NETWORK_PREFIX = '10.0';
export const NETWORK_RANGE = `${NETWORK_PREFIX}.0.0/16`;
export const POD_RANGE = '10.244.0.0/16';
export const SERVICE_RANGE = '10.96.0.0/16';
export const API_SERVICE_ADDRESS = '10.96.0.1';
/** The process of the test, with the control plane and the simulator, as the guests see it. */
export const HOST_ADDRESS = `${NETWORK_PREFIX}.0.1`;
/** The kube-proxy through which the API server reaches a ClusterIP. */
export const PROXY_ADDRESS = `${NETWORK_PREFIX}.2.1`;

/** The place of each Node that there can be. Its public address is data only, and is never dialled. */
export const PLACES = [1, 2, 3, 4].map((number) => ({
  name: `node-${number}`,
  address: `${NETWORK_PREFIX}.1.${number}`,
  publicAddress: `203.0.113.${number}`,
  podRange: `10.244.${number}.0/24`,
  tap: { name: `tap${number}`, mac: `02:00:00:00:01:0${number}` },
}));

export type Place = (typeof PLACES)[number];

/** The commands of `ip` that route to the pods of every Node but this one. */
export const routesToPods = (own?: Place): string[] =>
  PLACES.filter((place) => place !== own).map(({ podRange, address }) => `route add ${podRange} via ${address}`);
