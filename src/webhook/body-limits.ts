import type { IncomingMessage } from 'node:http';
import { HttpError, overloaded } from './http-error.ts';

const MIB = 1024 * 1024;
/** A review holds two objects of up to 3 MiB each. */
export const MAX_BODY_BYTES = 7 * MIB;
const MAX_BUFFERED_BYTES = 32 * MIB;
/** What a Buffer costs beside its bytes, so that a body sent a byte at a time is counted for what it takes. */
const CHUNK_OVERHEAD_BYTES = 1024;
/** Many clients read the answer only once they have sent everything, and would otherwise see a reset. */
const DISCARD_MS = 500;
/** An upload that is dropped for lack of room has done nothing wrong, and is slow because we are busy. */
const BUSY_DISCARD_MS = 3000;

interface Upload {
  cost: number;
  refuse(httpError: HttpError): void;
}

function tooLarge(): HttpError {
  return new HttpError(413, `The review is larger than ${MAX_BODY_BYTES / MIB} MiB.`);
}

function discard(stream: IncomingMessage, atMostMs: number, then: () => void): void {
  const finish = (): void => {
    clearTimeout(timer);
    stream.off('end', finish);
    then();
  };
  const timer = setTimeout(finish, atMostMs);
  stream.on('end', finish).resume();
}

/** Reads bodies within one budget. Past it the largest upload is dropped, so ordinary reviews always get through. */
export class BodyReader {
  readonly #uploads = new Set<Upload>();
  #buffered = 0;

  /** Calls `done` at most once: not when the client goes away. */
  read(stream: IncomingMessage, done: (body: Buffer | HttpError) => void): void {
    if (Number(stream.headers['content-length']) > MAX_BODY_BYTES) {
      discard(stream, DISCARD_MS, () => done(tooLarge()));
      return;
    }
    const chunks: Buffer[] = [];
    let size = 0;
    const release = (): void => {
      if (this.#uploads.delete(upload)) this.#buffered -= upload.cost;
      chunks.length = 0;
    };
    const onData = (chunk: Buffer): void => {
      size += chunk.length;
      chunks.push(chunk);
      if (size > MAX_BODY_BYTES) upload.refuse(tooLarge());
      else this.#charge(upload, chunk.length + CHUNK_OVERHEAD_BYTES);
    };
    const onEnd = (): void => {
      const body = (chunks.length === 1 && chunks[0]) || Buffer.concat(chunks, size);
      release();
      done(body);
    };
    const upload: Upload = {
      cost: 0,
      refuse: (httpError) => {
        release();
        stream.off('data', onData).off('end', onEnd);
        discard(stream, httpError.status === 429 ? BUSY_DISCARD_MS : DISCARD_MS, () => done(httpError));
      },
    };
    this.#uploads.add(upload);
    stream.on('data', onData).on('end', onEnd).on('close', release);
  }

  #charge(upload: Upload, cost: number): void {
    upload.cost += cost;
    this.#buffered += cost;
    while (this.#buffered > MAX_BUFFERED_BYTES) {
      let largest = upload;
      for (const other of this.#uploads) if (other.cost > largest.cost) largest = other;
      const isOwn = largest === upload;
      largest.refuse(overloaded());
      if (isOwn) return;
    }
  }
}

const KIB = 1024;
/** Above what the API server can store in two objects, managed fields included. */
const MAX_VALUES = 300_000;
/** Whatever a body of this size holds, parsing it is cheap. */
const HARMLESS_BYTES = 64 * KIB;
const BYTES_PER_VALUE = 64;
const BYTES_PER_REQUEST = 8 * KIB;
const ORDINARY_WEIGHT = 256 * KIB;
/** Heavy reviews are turned away first, which leaves room for ordinary ones. */
const HEAVY_LIMIT = 24 * MIB;
const TOTAL_LIMIT = 56 * MIB;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const OPEN_BRACKET = 0x5b;
const OPEN_BRACE = 0x7b;

/** An upper bound on the values that parsing would allocate. It stops counting past the limit. */
function countValues(json: Buffer): number {
  let count = 0;
  let inString = false;
  for (let at = 0; at < json.length && count <= MAX_VALUES; at++) {
    const byte = json[at];
    if (byte === QUOTE) inString = !inString;
    else if (inString) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === COMMA || byte === OPEN_BRACKET || byte === OPEN_BRACE) count++;
  }
  return count;
}

function weigh(json: Buffer, values: number): number {
  return BYTES_PER_REQUEST + 2 * json.length + BYTES_PER_VALUE * values;
}

/**
 * Bounds the heap that parsed reviews take. Bytes alone do not: 7 MiB of `{},` parses to 150 MB, and a review that
 * waits for Hetzner stays in memory meanwhile.
 */
export class HeapBudget {
  #held = 0;

  /** Throws a Refusal unless there is room to parse this body. */
  check(json: Buffer): void {
    if (this.#held === 0 && json.length <= HARMLESS_BYTES) return;
    const values = countValues(json);
    if (values > MAX_VALUES) throw new HttpError(400, `The review holds more than ${MAX_VALUES} JSON values.`);
    const weight = weigh(json, values);
    if (this.#held > 0 && this.#held + weight > (weight > ORDINARY_WEIGHT ? HEAVY_LIMIT : TOTAL_LIMIT)) {
      throw overloaded();
    }
  }

  holdUntil<T>(json: Buffer, answer: Promise<T>): Promise<T> {
    const weight = weigh(json, countValues(json));
    this.#held += weight;
    return answer.finally(() => {
      this.#held -= weight;
    });
  }
}
