/** Memoises the last call of `build`, and calls it again only when an argument is a different object. */
export function keepLast<Inputs extends unknown[], Result>(
  build: (...inputs: Inputs) => Result,
): (...inputs: Inputs) => Result {
  let last: { inputs: Inputs; result: Result } | undefined;
  return (...inputs) => {
    if (!last?.inputs.every((input, at) => input === inputs[at])) last = { inputs, result: build(...inputs) };
    return last.result;
  };
}
