export const REGRESSIONS = {};
