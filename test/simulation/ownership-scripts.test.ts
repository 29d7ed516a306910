import { REGRESSIONS } from './ownership/regressions.ts';
import { OWNERSHIP } from './ownership/suite.ts';
import { testSuite } from './seeds.ts';

testSuite(OWNERSHIP, (seed) => seed % 3 === 0, REGRESSIONS);
