import type { Catalogue, Location } from './hetzner.ts';

/** The locations and types that Hetzner offered at this release. One that is missing here may have been added since. */
export const BUILT_IN_CATALOGUE: Catalogue = {
  locations: [
    { id: 1, name: 'fsn1', network_zone: 'eu-central' },
    { id: 2, name: 'nbg1', network_zone: 'eu-central' },
    { id: 3, name: 'hel1', network_zone: 'eu-central' },
    { id: 4, name: 'ash', network_zone: 'us-east' },
    { id: 5, name: 'hil', network_zone: 'us-west' },
    { id: 6, name: 'sin', network_zone: 'ap-southeast' },
  ],
  types: [
    { id: 1, name: 'lb11', max_services: 5, max_targets: 25, max_assigned_certificates: 10 },
    { id: 2, name: 'lb21', max_services: 15, max_targets: 75, max_assigned_certificates: 25 },
    { id: 3, name: 'lb31', max_services: 30, max_targets: 150, max_assigned_certificates: 50 },
  ],
};

export function isLocation(location: Location, nameOrId: string): boolean {
  return location.name === nameOrId || String(location.id) === nameOrId;
}

export function findLocation(catalogue: Catalogue | undefined, nameOrId: string): Location | undefined {
  return (catalogue ?? BUILT_IN_CATALOGUE).locations.find((location) => isLocation(location, nameOrId));
}
