import { testSuite } from './seeds.ts';
import { REGRESSIONS } from './traffic/regressions.ts';
import { TRAFFIC } from './traffic/suite.ts';

testSuite(TRAFFIC, (seed) => seed % 3 !== 0, REGRESSIONS);
