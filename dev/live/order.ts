import { quote } from '../../src/core/text.ts';
import { LABEL, NAME, type Project } from './project.ts';

export const BALANCER_TYPE = 'lb11';

export interface Choices {
  readonly location: string;
  readonly serverType: string;
  readonly image: string;
  /** How long a check waits to see whether something happens to traffic. */
  readonly watchSeconds: number;
}

export interface Order extends Choices {
  readonly zone: string;
  /** What will be created, and its cost. */
  readonly summary: string;
}

interface Offer {
  readonly id: number;
  readonly name: string;
  readonly prices?: readonly { readonly location: string; readonly price_hourly?: { readonly gross?: string } }[];
}

function choose<T extends { name: string }>(offers: readonly T[], name: string, kind: string): T {
  const found = offers.find((offer) => offer.name === name);
  if (found) return found;
  throw new Error(`Hetzner has no ${kind} ${quote(name)}; it has ${offers.map((offer) => offer.name).join(', ')}`);
}

function priceOf({ prices }: Offer, location: string): string {
  const gross = Number.parseFloat(prices?.find((price) => price.location === location)?.price_hourly?.gross ?? '');
  return Number.isNaN(gross) ? 'the API gives no price' : `${gross.toFixed(4)} an hour each`;
}

export async function prepareOrder(project: Project, choices: Choices): Promise<Order> {
  const { location, serverType } = choices;
  const place = choose((await project.cloud.readCatalogue()).locations, location, 'location');
  const server = choose(await project.list<Offer>('server_types'), serverType, 'server type');
  const balancer = choose(await project.list<Offer>('load_balancer_types'), BALANCER_TYPE, 'balancer type');
  const summary = [
    `This creates in ${location}, named ${NAME} and labelled ${LABEL}, and then deletes:`,
    `  1 ${serverType} server with no public address: ${priceOf(server, location)}`,
    `  2 ${BALANCER_TYPE} load balancers, one after the other: ${priceOf(balancer, location)}`,
    '  1 network and 1 uploaded certificate: the API gives no price',
    "Prices include VAT and are in your account's currency. Expect to pay one hour of each.",
  ].join('\n');
  return { ...choices, zone: place.network_zone, summary };
}
