import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { tokenFromFile, tokenFromValue } from '../../../src/hetzner/token.ts';
import { recordingLog } from '../kube/recording-log.ts';

const directory = mkdtempSync(join(tmpdir(), 'warden-token-'));
afterAll(() => rmSync(directory, { recursive: true }));

describe('a token from a value', () => {
  it('loses a byte order mark and line ends', () => {
    expect(tokenFromValue('\ufeff abc123\r\n').current()).toBe('abc123');
  });

  it('is absent when blank', () => {
    expect(tokenFromValue(' \n').current()).toBeUndefined();
  });

  it.each(['s3cret\nmore', 's3cret more', 's3cret\u2026', 's3cret'.repeat(1000)])(
    'is refused by the name of its variable, without the value (%#)',
    (text) => {
      expect(() => tokenFromValue(text)).toThrow(/^HCLOUD_TOKEN does not hold an API token(?!.*s3cret)/s);
    },
  );
});

describe('a token from a file', () => {
  it('is picked up when the file appears or changes, and outlives a bad or missing one', () => {
    const path = join(directory, 'rotated');
    const { log, lines, messages } = recordingLog('trace');
    const source = tokenFromFile(path, log);
    expect(source.current()).toBeUndefined();
    writeFileSync(path, '\ufefffirst\r\n');
    expect(source.current()).toBe('first');
    writeFileSync(path, 'other');
    expect(source.current()).toBe('other');
    for (const content of ['', 's3cret and more', 's3cret and more']) {
      writeFileSync(path, content);
      expect(source.current()).toBe('other');
    }
    rmSync(path);
    expect(source.current()).toBe('other');
    writeFileSync(join(directory, 'data'), 'linked');
    symlinkSync('data', path);
    expect(source.current()).toBe('linked');
    expect(messages()).toEqual([expect.stringContaining('HCLOUD_TOKEN_FILE')]);
    expect(JSON.stringify(lines)).not.toContain('s3cret');
  });

  it('stops the start when the path is not a token file', () => {
    expect(() => tokenFromFile(directory)).toThrow(/^HCLOUD_TOKEN_FILE .* must be a file/);
    writeFileSync(join(directory, 'env'), 'export TOKEN=s3cret');
    expect(() => tokenFromFile(join(directory, 'env'))).toThrow(/^HCLOUD_TOKEN_FILE (?!.*s3cret)/);
  });
});
