// What Cordon adds to srt's interface: one sandbox for each agent.

import type { ChildProcess, SpawnOptions } from 'node:child_process'
import type { EventEmitter } from 'node:events'
import type { Change, Restored, Undo } from './changes.js'
import type { FileTools } from './files.js'
import type { Job, JobOptions } from './jobs.js'
import type { Guarantee, Limits, Policy } from './policy.js'

/**
 * Opens a sandbox. Layers apply in order: lists join and other values replace, so no layer can take a deny off a list.
 * Rejects with the `code` `ERR_POLICY` for an unknown key or a bad value, and with `ERR_UNSUPPORTED` for a rule that
 * this machine cannot enforce.
 */
export function createSandbox(policy: Policy | Policy[], callbacks?: Callbacks): Promise<Sandbox>

/** Finds out what this machine enforces. It never throws, even where Cordon has no binary. */
export function probe(): Enforcement

/**
 * Frozen first layers, none with a network. `default` has a writable `cwd`, a private home and room for a build.
 * `coding`, the one to start from, adds the user's set-up without their secrets, a home that lasts, and daily git.
 * `strict` can read the system and `cwd`, write only its temporary folder, and has tight limits.
 */
export const presets: Readonly<Record<'coding' | 'default' | 'strict', Readonly<Policy>>>

/** The commands of one sandbox share a loopback and a temporary folder. Two sandboxes share neither. */
export interface Sandbox extends EventEmitter<SandboxEvents>, FileTools, Undo, AsyncDisposable {
  readonly enforcement: Enforcement
  /** The policy's `cwd`, as an absolute path with links followed. */
  readonly cwd: string
  /** The commands' `TMPDIR`, which goes when the sandbox closes. The file tools can reach it too. */
  readonly tmpdir: string
  /**
   * Runs text in a shell, or an array as it is. Resolves for every exit status. Rejects on abort, and when the command
   * could not start.
   */
  exec(command: string | string[], options?: ExecOptions): Promise<ExecResult>
  /** As `child_process.spawn`, inside the sandbox. */
  spawn(file: string, args?: string[], options?: SpawnOptions & RunOptions): SandboxedChild
  /** Starts a command in the background. It runs until it ends, is killed or meets a limit, or the sandbox closes. */
  start(command: string | string[], options?: JobOptions): Job
  /** The jobs that are running, oldest first. */
  jobs(): Job[]
  /** A shell command that runs `command` in the sandbox, for as long as that is open. */
  wrap(command: string, options?: RunOptions): string
  /** The same for a library that starts processes itself, such as node-pty or an MCP client. */
  wrapArgv(argv: string[], options?: RunOptions): { command: string; args: string[]; env: Record<string, string> }
  shell(options?: ShellOptions): Promise<Shell>
  /** The commands that are running, or have left something running. */
  commands(): RunningCommand[]
  /** Ends a command and all that it left running, as a timeout would. Resolves once they are gone, to false if there was nothing. */
  kill(commandId: string): Promise<boolean>
  /** Opens a port on the host's loopback that leads to `port` inside: `hostPort`, or else any free one. */
  expose(port: number, options?: { hostPort?: number }): Promise<{ port: number; close(): Promise<void> }>
  /** Adds a layer and returns what removes it. Network rules reach running commands; the rest, the next command. */
  update(layer: Policy): () => void
  /** What the policy says now, with links followed. It is advice for a prompt and guards nothing. */
  check(access: { read: string } | { write: string } | { connect: string } | { program: string | string[] }): Verdict
  /**
   * Sends SIGTERM to every process, and SIGKILL after `graceMs` (5,000). Resolves once all are gone. A second call with
   * less grace cuts the first short.
   */
  close(options?: { graceMs?: number }): Promise<void>
}

export interface Callbacks {
  /** Decides a host that no list names, once for all the connections that wait on it. Only `true` allows. */
  ask?: (question: Question) => Answer | Promise<Answer>
  /**
   * Decides a write under `filesystem.askWrite` or a program of `programs.ask`, while that call waits. With it, a write
   * to a protected name asks too. Only `true` allows. An answer about a path holds for all beneath it, until the command
   * ends.
   */
  approve?: (request: Approval) => Answer | Promise<Answer>
}

export type Approval = {
  /** `file tool` for a question from `writeFile` and the like. */
  commandId: string
  /** The rule that asks. */
  reason: string
  /** Fires when the command has ended without the answer. */
  signal: AbortSignal
} & ({ kind: 'write'; path: string } | { kind: 'program'; argv: string[]; cwd: string })

export interface Question {
  host: string
  port: number
  commandId: string
  /** Fires when no connection waits for the answer any more. */
  signal: AbortSignal
}

export type Answer = boolean | { allow: false; reason: string }

export interface RunOptions {
  /** Names the command in events. The default is a random UUID. */
  commandId?: string
  /** Where the command starts. It moves no rule. */
  cwd?: string
  /** Laid over the sandbox's variables, unfiltered. */
  env?: NodeJS.ProcessEnv
  limits?: Limits
  /** One more layer, for this command alone. */
  policy?: Policy
}

export interface ExecOptions extends RunOptions {
  /** Short for `limits.timeoutMs`. */
  timeoutMs?: number
  input?: string | Uint8Array
  /** Ends the command as a timeout would, with its `limits.graceMs`, and makes `exec` reject. */
  signal?: AbortSignal
  onOutput?: (text: string, stream: 'stdout' | 'stderr') => void
  /** Takes its changes back as it ends. `ifRefused`: it failed and had a violation. The result still lists them. */
  undo?: 'always' | 'ifFailed' | 'ifRefused'
  /** Of a longer stream, only the head and the tail are kept; the command goes on. The default is 16 MiB. */
  keepBytes?: number
}

export interface Exit {
  commandId: string
  exitCode: number | null
  signal: NodeJS.Signals | null
  /** The limit that ended the command. */
  limit: keyof Limits | null
  violations: Violation[]
  /** With `changes.track`: its net changes. */
  changes?: Change[]
  usage: Usage
  /** How many processes the command left behind. They were ended with it, unless `processScope` is `sandbox`. */
  orphans: number
  /** Why the command never started. `exec` rejects instead. */
  failure?: string
  /** The `code` of the error that `exec` would reject with. */
  failureCode?: string
}

export interface ExecResult extends Exit {
  stdout: string
  stderr: string
  truncated: boolean
  /** The full length, also where the text was cut. */
  stdoutBytes: number
  stderrBytes: number
  /** Set if the option `undo` took the command back. Its `conflicts` still have the command's changes. */
  undone?: Restored
}

export interface SandboxedChild extends ChildProcess {
  commandId: string
  /** Resolves once the command's whole tree is gone. */
  exited: Promise<Exit>
}

export interface RunningCommand {
  commandId: string
  command: string
  /** A signal to this process goes to the command, or after its end to all that it left running. */
  pid: number
  /** Whether the command itself has ended, and only what it left is running. */
  exited: boolean
  usage: Usage
}

export interface Usage {
  wallMs: number
  cpuMs: number
  peakMemoryMB: number
}

export interface ShellOptions extends RunOptions {
  /** `bash`, which is the default, or `zsh`, or the path of either. */
  shell?: string
}

export interface ShellRunOptions {
  /** Names this run in its `start` and `exit` events. The default is a random UUID. Violations carry the shell's id. */
  commandId?: string
  timeoutMs?: number
  signal?: AbortSignal
  /** Of longer output, only the head and the tail are kept. The default is 16 MiB. */
  keepBytes?: number
}

/**
 * A shell on a pseudo-terminal, which keeps its folder, variables and jobs from one run to the next. It follows
 * `update`: where that takes a new process, the folder, variables, functions, aliases and options stay, and jobs end.
 */
export interface Shell extends AsyncDisposable {
  /**
   * A timeout or an abort ends the command and leaves the shell. The limits on time and output count for each run, the
   * others for the whole shell.
   */
  run(command: string, options?: ShellRunOptions): Promise<ShellResult>
  /** Types into the terminal. */
  write(keys: string): void
  resize(columns: number, rows: number): void
  /** Listens to the terminal, and returns what stops that. */
  onData(listener: (text: string) => void): () => void
  close(): Promise<void>
}

export interface ShellResult {
  commandId: string
  /** Whether the shell was started anew since the last result, to follow the policy. Its jobs have then ended. */
  restarted: boolean
  /** What the command printed, with no prompt and no echo, and `\n` to end a line. */
  output: string
  exitCode: number | null
  timedOut: boolean
  truncated: boolean
  violations: Violation[]
  /** With `changes.track`: its net changes. */
  changes?: Change[]
}

export interface SandboxEvents {
  start: [{ sandbox?: string; commandId: string; command: string; cwd: string; backend: Enforcement['backend'] }]
  exit: [Exit & { sandbox?: string }]
  violation: [Violation]
  /** Once for each limit, when four fifths of it are used. */
  limitWarning: [{ sandbox?: string; commandId: string; limit: keyof Limits; current: number; max: number }]
}

export interface Violation {
  /** The policy's `name`. */
  sandbox?: string
  commandId: string
  kind: 'read' | 'write' | 'connect' | 'request' | 'unixSocket' | 'program'
  /** A path, `host:port`, a URL or a command line. */
  target: string
  /** Of a request. */
  method?: string
  /** The rule that decided, in words for a model or a person. */
  reason: string
  /** The narrowest layer that would allow it. There is none when a deny decided. */
  grant?: Policy
  /** False for what `network.mode: 'monitor'` let through. */
  blocked: boolean
  time: Date
}

export interface Verdict {
  allowed: boolean
  reason: string
  grant?: Policy
}

/** What this machine enforces, found by trying it. */
export interface Enforcement {
  backend: 'namespaces' | 'landlock' | 'seatbelt' | 'container' | 'none'
  guarantees: Record<Guarantee, boolean>
  /** What is weaker here, why, and how to mend it. */
  warnings: string[]
}
