// Commands that run in the background.

import type { Exit, RunOptions } from './sandbox.js'

export interface JobOptions extends RunOptions {
  /** How much unread output the job keeps. The default is 1 MiB. */
  keepBytes?: number
  /** Run it on a pseudo-terminal, by default of 120 columns and 40 rows. All its output then counts as `stdout`. */
  terminal?: boolean | { columns: number; rows: number }
  /** An abort kills the job's whole tree. */
  signal?: AbortSignal
}

export interface Job {
  readonly commandId: string
  readonly command: string | readonly string[]
  /** As in `commands()`. */
  readonly pid: number | undefined
  /** Both streams since the last read. Of more than the job keeps, the tail. */
  read(): { output: string; truncated: boolean; running: boolean }
  /** The same read, with each stream also by itself, and with the size of what was lost before the tail. */
  readStreams(): { output: string; stdout: string; stderr: string; omittedBytes: number; running: boolean }
  /** Resolves to `true` once there is output to read or the job has ended, and to `false` after `timeoutMs`. */
  wait(options?: { timeoutMs?: number; signal?: AbortSignal }): Promise<boolean>
  /** Writes to its input, or types into its terminal. Once the job has ended, this does nothing. */
  write(input: string | Uint8Array): void
  /** Ends its input. On a terminal, this types Ctrl-D. */
  closeInput(): void
  resize(columns: number, rows: number): void
  /** The default is SIGTERM. That, SIGINT and SIGKILL reach all its processes, and any other only the first. */
  kill(signal?: NodeJS.Signals): void
  /** Resolves once all its output can be read. It never rejects: `failure` says why a job did not start. */
  readonly exited: Promise<Exit>
}
