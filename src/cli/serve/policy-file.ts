import type { Logger } from 'pino';
import type { TenantPolicy } from '../../core/api/tenant-policy.ts';
import { errorMessage } from '../../core/text.ts';
import { every } from '../../runtime/abort.ts';
import { LogOnce } from '../../runtime/log.ts';
import { readPolicyText, tenantPolicyIn } from '../config/policy-file.ts';

/** Follows `--policy-file`. It is polled, because the kubelet updates a ConfigMap by swapping a symlink, which watches miss. */
export class PolicyFile {
  /** The last good policy. */
  current: TenantPolicy;
  /** Whether the file has since become unreadable or wrong. */
  isInvalid = false;
  readonly #path: string;
  #text: string;

  /** Rejects if the file is unreadable or wrong. */
  static async open(path: string): Promise<PolicyFile> {
    return new PolicyFile(path, await readPolicyText(path));
  }

  private constructor(path: string, text: string) {
    this.#path = path;
    this.#text = text;
    this.current = tenantPolicyIn(text, path);
  }

  run(intervalMs: number, signal: AbortSignal, log: Logger, onChange: (policy: TenantPolicy) => void): Promise<void> {
    const logOnce = new LogOnce();
    return every(intervalMs, signal, async () => {
      try {
        const text = await readPolicyText(this.#path);
        if (text !== this.#text) {
          this.current = tenantPolicyIn(text, this.#path);
          this.#text = text;
          onChange(this.current);
          log.info({ rules: this.current.rules.length, deny: this.current.deny }, 'The changed policy is in effect');
        }
        this.isInvalid = false;
        logOnce.reset();
      } catch (cause) {
        this.isInvalid = true;
        const error = errorMessage(cause);
        if (logOnce.shouldLog(error)) log.error({ error }, 'Keeping the last good policy');
      }
    });
  }
}
