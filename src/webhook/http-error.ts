/** A request that gets an HTTP error in place of a review. Its message never echoes the request. */
export class HttpError extends Error {
  override readonly name = 'Refusal';
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function malformed(reason: string): HttpError {
  return new HttpError(400, `Malformed AdmissionReview: ${reason}.`);
}

export function overloaded(): HttpError {
  return new HttpError(429, 'Too many large reviews are in progress. Try again.');
}
