/**
 * A mistake that the user can fix. The command prints the message on one line, with no stack trace, and exits with 2.
 */
export class UsageError extends Error {
  override readonly name = 'UsageError';
}
