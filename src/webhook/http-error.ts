/** The HTTP error that answers a request which cannot be reviewed. The message never repeats the request's content. */
export class HttpError extends Error {
  override readonly name = 'HttpError';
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
