/** A mistake that the user can mend. It ends the command with its message on one line, no stack trace, and exit 2. */
export class UsageError extends Error {
  override readonly name = 'UsageError';
}
