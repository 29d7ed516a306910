// Scripts that once broke an invariant. Each runs whatever the seeds draw.
export const SET_UP = {
  nodes: 3,
  maxTargets: 25,
  actionMs: 200,
  behaviour: 'default',
  isGraceful: true,
  policy: 'Cluster',
  isPrivate: false,
  asksPods: false,
  shop: 'public',
  hasDeadRobot: false,
};

/** Each step is its delay in seconds, its kind and its fields. */
const script = (setUp: object, ...steps: [number, string, object?][]) => ({
  seed: 1,
  setUp: { ...SET_UP, ...setUp },
  steps: steps.map(([after, kind, fields]) => ({ kind, app: 0, ...fields, after })),
});

// biome-ignore format: one script to a row
export const REGRESSIONS = {
  'new servers while no replica runs': script({}, [0, 'rebuild']),
  'a bad check after a restart': script({}, [0, 'restart', { seconds: 60 }], [15, 'badCheck']),
  'a restart while a tool resets the labels': script({}, [0, 'resetLabels'], [1, 'restart', { seconds: 60 }], [200, 'badCheck']),
  'a restart while the records cannot be written': script({}, [0, 'forbidRecords', { seconds: 900 }], [1, 'rebuild']),
  'kubectl replace during a trial': script({}, [0, 'badCheck'], [3, 'replace']),
  'kubectl replace after a rollback': script({}, [0, 'badCheck'], [120, 'replace'], [120, 'replace']),
  'an invalid edit during a trial': script({}, [0, 'badCheck'], [3, 'invalidEdit', { seconds: 300 }]),
  'a Secret that keeps changing during a trial': script({}, [0, 'badCheck', { app: 1 }], [1, 'renewSecret', { times: 30 }]),
  'a release that moves its health page and is broken at first': script({ asksPods: true }, [0, 'release', { brokenSeconds: 60 }]),
  "a cordon of a conversion's first Node": script({}, [0, 'convert'], [3, 'cordon', { node: 0, count: 1, seconds: 600 }]),
  "the scale-down of a conversion's first Node": script({}, [0, 'convert'], [3, 'scaleDown', { node: 0 }]),
  'a new leader during a trial while the pods are away': script({}, [0, 'goodCheck', { asksPods: true }], [1, 'scaleToZero', { seconds: 90 }], [80, 'changeLeader', { crashes: false }]),
  'two cordoned Nodes and a dead one': script({}, [0, 'cordon', { node: 0, count: 2, seconds: 600 }], [30, 'die', { node: 2, seconds: 400 }]),
  'dead targets on a full balancer': script({ nodes: 30 }, [0, 'targetsDie', { seconds: 900 }]),
  'Local to Cluster after twelve edits': script({ policy: 'Local' }, [0, 'flipPolicy', { editsBefore: 12 }]),
  'a cordon while 15 Nodes join slowly': script({ actionMs: 4000 }, [0, 'join', { count: 15 }], [3, 'cordon', { node: 0, count: 1, seconds: 600 }]),
  'a bad check while 15 Nodes join slowly': script({ actionMs: 4000 }, [0, 'badCheck'], [1, 'join', { count: 15 }]),
  'a Secret that flaps': script({}, [0, 'flapSecret']),
  'a cordon that flaps': script({}, [0, 'flapCordon', { node: 0 }]),
  'a bad check while Robot has never answered': script({ hasDeadRobot: true }, [0, 'badCheck']),
  'a bad check while no pod runs': script({ asksPods: true }, [0, 'scaleToZero', { seconds: 90 }], [30, 'badCheck']),
  'a new server on the address that a bad move has left': script({ isPrivate: true }, [0, 'move', { host: 66 }], [3, 'join', { count: 1 }]),
  "a guest's pods outside a full balancer that is not graceful": { ...script({ nodes: 8, maxTargets: 5, isGraceful: false, policy: 'Local', isPrivate: true, shop: 'guest' }), seed: 1928 },
  'a copy while the original changes its address': script({ isPrivate: true, actionMs: 4000 }, [0, 'liveCopy', { minutes: 6 }], [40, 'move', { host: 10 }]),
};
