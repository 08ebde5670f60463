// Reaching the daemon, without letting a dead or hung one hold Pi up.

import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { exchange, type Methods, pack } from "./wire.ts";

const CALL_MS = 2000;
const BYTES_PER_EXTRA_MS = 5000;
const START_MS = 4000;
const BACKGROUND_MS = 60_000;
/** A delay that a request can afford every time. */
const UNNOTICED_MS = 100;
const REST_MS = 10_000;

const GONE = new Set(["ENOENT", "ECONNREFUSED", "ECONNRESET", "EPIPE"]);
const ATTEMPTS = 3;

export class Daemon {
  private readonly closed = new AbortController();
  private socketPath: string | undefined;
  private starting: Promise<string> | undefined;
  private probing: Promise<void> | undefined;
  /** Set by a failure that took time. Calls then fail at once, until a probe is answered. */
  private outage: { error: unknown; restUntil: number } | undefined;
  private outagesInARow = 0;

  /** Gets a daemon ready while the user types. If that fails, the first call will say why. */
  wake(): void {
    this.start().catch(() => {});
  }

  get isClosed(): boolean {
    return this.closed.signal.aborted;
  }

  /** Ends the calls in flight, such as a warm-up's when its session is replaced. */
  close(): void {
    this.closed.abort();
  }

  async call<M extends keyof Methods>(
    method: M,
    session: string,
    args: Methods[M][0],
  ): Promise<Methods[M][1]> {
    if (this.outage && performance.now() >= this.outage.restUntil) {
      await Promise.race([this.probe(session), sleep(UNNOTICED_MS)]);
    }
    if (this.outage) throw this.outage.error;
    const request = pack(method, { session, ...args });
    const began = performance.now();
    try {
      const result = await this.send(request, CALL_MS + request.length / BYTES_PER_EXTRA_MS);
      this.outagesInARow = 0;
      return result as Methods[M][1];
    } catch (error) {
      const now = performance.now();
      if (now - began > UNNOTICED_MS) {
        // A daemon may answer every probe and still be too slow for real requests.
        this.outage = { error, restUntil: now + REST_MS * (2 ** this.outagesInARow++ - 1) };
      }
      throw error;
    }
  }

  private probe(session: string): Promise<void> {
    this.probing ??= this.send(pack("session_stats", { session, last: 0 }), BACKGROUND_MS)
      .then(() => {
        this.outage = undefined;
      })
      .catch(() => {})
      .finally(() => {
        this.probing = undefined;
      });
    return this.probing;
  }

  /** Every method is safe to repeat, so a call outlives the daemon that it was first sent to. */
  private async send(request: Uint8Array, patience: number): Promise<unknown> {
    let path = this.socketPath ?? (await this.within(START_MS, () => this.start()));
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.within(patience, (signal) => exchange(path, request, signal));
      } catch (error) {
        const { code = "" } = error as NodeJS.ErrnoException;
        if (!GONE.has(code) || attempt === ATTEMPTS) throw error;
      }
      path = await this.within(START_MS, () => this.start());
    }
  }

  private async within<T>(ms: number, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const done = new AbortController();
    const signal = AbortSignal.any([done.signal, this.closed.signal]);
    const deadline = sleep(ms, undefined, { signal }).then(() => {
      throw new Error(`the daemon did not answer within ${Math.round(ms / 1000)} s`);
    });
    try {
      return await Promise.race([work(signal), deadline]);
    } finally {
      done.abort();
    }
  }

  private start(): Promise<string> {
    this.starting ??= runStart(this.closed.signal)
      .then((path) => {
        this.socketPath = path;
        return path;
      })
      .finally(() => {
        this.starting = undefined;
      });
    return this.starting;
  }
}

/** `rcd start` finds, starts or upgrades the daemon as any client would, and prints its socket. */
async function runStart(signal: AbortSignal): Promise<string> {
  const recorded = await readFile(new URL("command.json", import.meta.url), "utf8");
  const [program, ...args] = JSON.parse(recorded) as [string, ...string[]];
  return new Promise((resolve, reject) => {
    execFile(program, [...args, "start"], { signal, timeout: BACKGROUND_MS }, (error, out, err) => {
      if (!error) return resolve(out.slice(0, -1));
      const lastLine = err
        .trim()
        .split("\n")
        .at(-1)
        ?.replace(/^rcd: /, "");
      reject(new Error(lastLine || `cannot run ${program}; run \`rcd install pi\` again`));
    });
  });
}
