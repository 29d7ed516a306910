// Loaded into each replica. On SIGUSR2 it collects the garbage, and prints how much memory is still in use.
process.on('SIGUSR2', () => {
  globalThis.gc();
  const { heapUsed, external, rss } = process.memoryUsage();
  console.error(`memory probe: ${JSON.stringify({ heap: (heapUsed + external) / 2 ** 20, rss: rss / 2 ** 20 })}`);
});
