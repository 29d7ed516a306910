const location = (id: number, name: string, city: string, country: string, network_zone: string) => ({
  id,
  name,
  description: city,
  country,
  city,
  latitude: 0,
  longitude: 0,
  network_zone,
});

export type Location = ReturnType<typeof location>;

export const LOCATIONS = [
  location(1, 'fsn1', 'Falkenstein', 'DE', 'eu-central'),
  location(2, 'nbg1', 'Nuremberg', 'DE', 'eu-central'),
  location(3, 'hel1', 'Helsinki', 'FI', 'eu-central'),
  location(4, 'ash', 'Ashburn, VA', 'US', 'us-east'),
  location(5, 'hil', 'Hillsboro, OR', 'US', 'us-west'),
  location(6, 'sin', 'Singapore', 'SG', 'ap-southeast'),
];

/** Invented monthly prices without VAT, in cents, by type ID. Outside Europe they are 0.10 higher. */
const MONTHLY_CENTS = { 1: 510, 2: 1620, 3: 3230 };
export const VAT_PERCENT = 19;

const amounts = (cents: number) => ({
  net: (cents / 100).toFixed(10),
  gross: `${((cents * (100 + VAT_PERCENT)) / 10_000).toFixed(4)}000000000000`,
});

const pricesOf = (id: number) =>
  LOCATIONS.map(({ name, network_zone }) => {
    const cents = MONTHLY_CENTS[id] + (network_zone === 'eu-central' ? 0 : 10);
    return {
      location: name,
      price_hourly: amounts(cents / 625),
      price_monthly: amounts(cents),
      included_traffic: 20 * 2 ** 40,
      price_per_tb_traffic: amounts(100),
    };
  });

const balancerType = (id: number, name: string, services: number, targets: number, certificates: number) => ({
  id,
  name,
  description: name.toUpperCase(),
  max_connections: 5000 * 2 ** id,
  max_services: services,
  max_targets: targets,
  max_assigned_certificates: certificates,
  deprecation: null as { announced: string; unavailable_after: string } | null,
  prices: pricesOf(id),
});

export type BalancerType = ReturnType<typeof balancerType>;

export const balancerTypes = () => [
  balancerType(1, 'lb11', 5, 25, 10),
  balancerType(2, 'lb21', 15, 75, 25),
  balancerType(3, 'lb31', 30, 150, 50),
];

export const SERVER_TYPE = {
  id: 114,
  name: 'cx23',
  description: 'CX 23',
  cores: 2,
  memory: 4,
  disk: 40,
  prices: [],
  storage_type: 'local',
  cpu_type: 'shared',
  architecture: 'x86',
  deprecation: null,
  locations: [],
};

export function byNameOrId<T extends { id: number; name: string }>(items: T[], nameOrId: unknown) {
  return items.find((item) => item.name === nameOrId) ?? items.find((item) => String(item.id) === String(nameOrId));
}
