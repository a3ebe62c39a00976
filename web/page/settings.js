// The settings of the runs in the table. The overview gives each key's usual value once, and each
// run has only its exceptions.

// Gives the keys in which the runs differ, the most telling first, and those in which they agree.
export function settingsOf(runs, usualPairs) {
  const usual = new Map(usualPairs);
  const exceptions = new Map(runs.map((run) => [run, new Map(run.settings)]));
  const valueOf = (run, key) => (exceptions.get(run).has(key) ? exceptions.get(run) : usual).get(key);

  // By key, and then by value: how many runs have it.
  const histograms = new Map(usualPairs.map(([key, value]) => [key, new Map([[value, runs.length]])]));
  for (const [key, value] of runs.flatMap((run) => run.settings)) {
    const histogram = histograms.get(key);
    histogram.set(usual.get(key), histogram.get(usual.get(key)) - 1).set(value, (histogram.get(value) ?? 0) + 1);
  }
  const keys = [...histograms].map(([key, histogram]) => {
    const counts = [...histogram.values()].filter((it) => it > 0);
    // A key that every run has says more than one of a layer that only some have.
    return { key, values: counts.length, unset: histogram.get(null) ?? 0, commonest: Math.max(...counts) };
  });
  const differing = keys.filter((it) => it.values > 1).sort((a, b) => a.unset - b.unset || a.commonest - b.commonest || a.key.length - b.key.length);
  const same = keys.filter((it) => it.values === 1 && it.unset === 0);
  return { differing: differing.map((it) => it.key), same: same.map((it) => it.key), valueOf };
}
