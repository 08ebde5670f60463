// One MessagePack-RPC call on one connection. docs/protocol.md describes the methods.

import { stat } from "node:fs/promises";
import { connect } from "node:net";
import { decodeMultiStream, encode } from "./vendor/msgpack/index.mjs";

export type Api = "openai-chat" | "openai-responses" | "anthropic" | "gemini" | "bedrock-converse";
export type Edit = [operation: "set" | "insert" | "delete", path: (string | number)[], unknown];

export const BETA_HEADER = "anthropic-beta";

export interface Rewrites {
  churn?: boolean;
  order?: boolean;
  skills?: string | false;
  specific?: string[];
}

export interface Destination {
  api: Api;
  endpoint?: string;
  headers?: Record<string, string>;
  /** A switch that is undefined is left to the daemon. */
  takes?: Record<string, boolean | undefined>;
}

interface Preparing extends Rewrites, Destination {
  body: unknown;
  edits: true;
  agent: string;
  trust_user: boolean;
  parent?: string;
  compacted?: boolean;
  warmup?: boolean;
}

export interface Figures {
  cache_read: number | null;
  cache_write: number | null;
  uncached: number | null;
  hit_rate: number | null;
}

export interface Turn extends Figures {
  turn: number;
  cause: string | null;
}

export interface Stats extends Figures {
  session: string;
  enabled: boolean;
  turns: number;
  per_turn: Turn[];
}

/** Each method's arguments besides `session`, and its result. */
export interface Methods {
  prepare_request: [
    Preparing,
    { request: number | null; edits: Edit[]; headers?: Record<string, string> },
  ];
  record_usage: [{ request: number; usage?: object }, Turn | null];
  record_error: [{ request: number; status: number; text: string }, boolean];
  session_stats: [{ last: number }, Stats];
  explain_session: [object, { text: string }];
  reset_session: [object, boolean];
}

type Reply = [type: 1, id: number, error: { message: string } | null, result: unknown];

// The library's default of 100 is within reach of a nested tool schema.
const MAX_DEPTH = 500;

export function pack(method: keyof Methods, args: object): Uint8Array {
  return encode([0, 0, method, [args]], { ignoreUndefined: true, maxDepth: MAX_DEPTH });
}

export async function exchange(
  path: string,
  request: Uint8Array,
  signal: AbortSignal,
): Promise<unknown> {
  // Node cannot ask a socket for its peer's credentials.
  const { uid } = await stat(path);
  if (uid !== process.geteuid?.()) {
    throw new Error(`${path} belongs to another user (uid ${uid})`);
  }
  signal.throwIfAborted();
  const socket = connect({ path, signal });
  try {
    socket.write(request);
    for await (const reply of decodeMultiStream(socket)) {
      const [, , error, result] = reply as Reply;
      if (error) throw new Error(error.message);
      return result;
    }
    throw Object.assign(new Error("the daemon closed the connection"), { code: "ECONNRESET" });
  } finally {
    socket.destroy();
  }
}
