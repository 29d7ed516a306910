/** Bounds the memory that reviews take: first as bytes while they arrive, and then as heap once they are parsed. */

import type { IncomingMessage } from 'node:http';
import { HttpError, overloaded } from './admission-review.ts';

const KIB = 1024;
const MIB = 1024 * KIB;

/** A review holds two objects of up to 3 MiB each. */
const MAX_BODY_BYTES = 7 * MIB;
const MAX_BUFFERED_BYTES = 32 * MIB;
/** The memory that a Buffer takes beside its bytes. Without it, a body sent a byte at a time would be undercounted. */
const CHUNK_OVERHEAD_BYTES = 1024;

/** This is more JSON values than the API server can store in two objects, managed fields included. */
const MAX_VALUES = 300_000;
/** A body up to this size is cheap to parse, whatever it contains. */
const SMALL_BODY_BYTES = 64 * KIB;
const BYTES_PER_VALUE = 64;
const BYTES_PER_REQUEST = 8 * KIB;
/** A review that needs more heap than this counts as large. */
const LARGE_REVIEW_BYTES = 256 * KIB;
/** Large reviews are rejected at a lower total than the others, which leaves room for ordinary reviews. */
const MAX_HEAP_BYTES_IF_LARGE = 24 * MIB;
const MAX_HEAP_BYTES = 56 * MIB;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const OPEN_BRACKET = 0x5b;
const OPEN_BRACE = 0x7b;

interface Upload {
  cost: number;
  reject(httpError: HttpError): void;
}

/**
 * Reads request bodies, with one limit on the bytes that all of them buffer together. Over that limit the largest
 * upload is rejected, so ordinary reviews always get through.
 */
export class BodyReader {
  readonly #uploads = new Set<Upload>();
  readonly #discardSilenceMs: number;
  #buffered = 0;

  constructor(discardSilenceMs: number) {
    this.#discardSilenceMs = discardSilenceMs;
  }

  /** Calls `done` once, or never if the client disconnects. */
  read(stream: IncomingMessage, done: (body: Buffer | HttpError) => void): void {
    const declaredSize = Number(stream.headers['content-length']);
    if (declaredSize > MAX_BODY_BYTES) {
      discard(stream, this.#discardSilenceMs, () => done(tooLarge()));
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
      if (size > MAX_BODY_BYTES) upload.reject(tooLarge());
      // Most reviews arrive in one chunk, and so never wait in a buffer.
      else if (chunk.length !== declaredSize) this.#charge(upload, chunk.length + CHUNK_OVERHEAD_BYTES);
    };
    const onEnd = (): void => {
      const body = (chunks.length === 1 && chunks[0]) || Buffer.concat(chunks, size);
      release();
      done(body);
    };
    const upload: Upload = {
      cost: 0,
      reject: (httpError) => {
        release();
        stream.off('data', onData).off('end', onEnd);
        discard(stream, this.#discardSilenceMs, () => done(httpError));
      },
    };
    stream.on('data', onData).on('end', onEnd).on('close', release);
  }

  #charge(upload: Upload, cost: number): void {
    this.#uploads.add(upload);
    upload.cost += cost;
    this.#buffered += cost;
    while (this.#buffered > MAX_BUFFERED_BYTES) {
      let largest = upload;
      for (const other of this.#uploads) if (other.cost > largest.cost) largest = other;
      const isOwn = largest === upload;
      largest.reject(overloaded());
      if (isOwn) return;
    }
  }
}

/**
 * Bounds the heap that parsed reviews take. A limit on bytes is not enough: 7 MiB of `{},` parses to 150 MB, and a
 * review stays in memory while it waits for Hetzner.
 */
export class HeapBudget {
  #reserved = 0;

  /** Throws an `HttpError` unless there is room to parse this body. */
  check(json: Buffer): void {
    if (this.#reserved === 0 && json.length <= SMALL_BODY_BYTES) return;
    const values = countValues(json);
    if (values > MAX_VALUES) throw new HttpError(400, `The review holds more than ${MAX_VALUES} JSON values.`);
    const bytes = estimateHeapBytes(json, values);
    const limit = bytes > LARGE_REVIEW_BYTES ? MAX_HEAP_BYTES_IF_LARGE : MAX_HEAP_BYTES;
    if (this.#reserved > 0 && this.#reserved + bytes > limit) throw overloaded();
  }

  /** Counts the parsed body against the budget until `answer` settles. */
  holdUntil<T>(json: Buffer, answer: Promise<T>): Promise<T> {
    const bytes = estimateHeapBytes(json, countValues(json));
    this.#reserved += bytes;
    return answer.finally(() => {
      this.#reserved -= bytes;
    });
  }
}

function tooLarge(): HttpError {
  return new HttpError(413, `The review is larger than ${MAX_BODY_BYTES / MIB} MiB.`);
}

/**
 * Reads and drops the rest of a rejected body. Many clients read the answer only once they have sent everything, and
 * would see a connection reset if it came sooner. The server's deadline for a request ends a body that never does.
 */
function discard(stream: IncomingMessage, silenceMs: number, then: () => void): void {
  const onData = (): void => void timer.refresh();
  const finish = (): void => {
    clearTimeout(timer);
    stream.off('data', onData).off('end', finish);
    then();
  };
  const timer = setTimeout(finish, silenceMs);
  stream.on('data', onData).on('end', finish).resume();
}

/** Returns an upper bound on the number of values that parsing would allocate. Counting stops past `MAX_VALUES`. */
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

function estimateHeapBytes(json: Buffer, values: number): number {
  return BYTES_PER_REQUEST + 2 * json.length + BYTES_PER_VALUE * values;
}
