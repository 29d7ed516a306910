import { type CaseOptions, changingService, idleHour, joiningNode } from './budget-cases.ts';
import { markdownRows, type Run } from './results.ts';

const seconds = (figure: number | undefined) => (figure === undefined ? 'not in the minute' : `${figure.toFixed(0)} s`);

/** The cases mostly wait, so they run side by side. Returns pairs of a measure and its figure. */
async function measure(options: CaseOptions): Promise<[string, unknown][]> {
  const joinThenIdle = async () => [await joiningNode(options), await idleHour(options)] as const;
  const [[{ requestsEach, starved }, idle], algorithm, port] = await Promise.all([
    joinThenIdle(),
    changingService(options, 'algorithm'),
    changingService(options, 'port'),
  ]);
  const starvedRows = (balancers: number, figures: (typeof starved)[number]): [string, unknown][] => [
    [`Budget at 0, ${balancers} balancers: writes in 60 s`, figures.writes],
    ['Writes that go ahead of the new Service', figures.writesAhead ?? 'all'],
    ['Time until the new Service is ready', seconds(figures.readySeconds)],
    ['Fewest requests left, from the first write on', figures.leastLeft],
    ['Nodes that then get their provider ID, of 3', figures.lookups],
  ];
  const changingRows = (what: string, figures: typeof port): [string, unknown][] => [
    [`A Service's ${what} changes twice a second: requests in the first minute`, figures.first],
    ['Requests a second in the next nine minutes', figures.laterPerSecond.toFixed(3)],
    ['Edits a second that the API server accepted', figures.editsPerSecond.toFixed(1)],
    ['Time from the last change until Hetzner has it', seconds(figures.lastSeconds)],
    ['Failures reported on the Service', figures.failures],
    ['A Node then gets its provider ID', figures.isLookedUp ? 'yes' : 'no'],
  ];
  return [
    ['A Node joins 120 balancers: requests for each', requestsEach.toFixed(2)],
    ...starvedRows(120, starved[0]),
    ...starvedRows(200, starved[1]),
    ...changingRows('algorithm', algorithm),
    ...changingRows('port', port),
    ['An idle hour, 50 servers and 20 Services: requests', idle],
  ];
}

/** What hcloud-warden spends of the project's request budget, with one rate-limit bucket and with two. */
export async function budget({ quick }: Run): Promise<string> {
  const [one, two] = await Promise.all(
    [false, true].map((actionsHaveOwnBudget) => measure({ quick, actionsHaveOwnBudget })),
  );
  const rows = one.map(([name, figure], at) => [name, `${figure}`, `${two[at][1]}`]);
  return markdownRows(['Measure', 'One bucket', 'Two buckets'], rows);
}
