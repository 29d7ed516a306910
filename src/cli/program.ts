import { Command, CommanderError } from 'commander';
import { PRODUCT } from '../core/api/names.ts';
import { printable } from '../core/text.ts';
import { UsageError } from '../runtime/usage-error.ts';
import { registerCommands } from './commands/register.ts';

const EXIT_USAGE = 2;

export async function runProgram(version: string): Promise<void> {
  process.stdout.on('error', onOutputError);
  try {
    await createProgram(version).parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? 0 : EXIT_USAGE;
      return;
    }
    if (!(error instanceof UsageError)) throw error;
    printError(error.message);
    // A command that failed halfway may have left a port or a request open.
    process.exit(EXIT_USAGE);
  }
}

function printError(message: string): void {
  process.stderr.write(`${PRODUCT}: ${printable(message.trim().replace(/\s*\n\s*/g, ' '))}\n`);
}

/** A pipe that its reader has closed, as `head` does, is not an error. Any other failure is, such as a full disk. */
function onOutputError(error: NodeJS.ErrnoException): void {
  if (error.code === 'EPIPE') return;
  printError(`the output cannot be written: ${error.message}`);
  process.exit(EXIT_USAGE);
}

/** Each command is added with `program.command()`, and so inherits the help and error settings made here. */
function createProgram(version: string): Command {
  const program = new Command(PRODUCT)
    .description('Makes LoadBalancer Services work on Hetzner Cloud, or says why they will not.')
    .version(version, '-V, --version', 'Print the version')
    .helpOption('-h, --help', 'Show this help')
    .helpCommand('help [command]', 'Show the help of a command')
    .configureOutput({ outputError: (message) => printError(message.replace(/^error: /, '')) })
    .exitOverride();
  registerCommands(program);
  return program;
}
