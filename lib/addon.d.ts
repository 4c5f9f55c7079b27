// Generated from src/ by scripts/build.mjs. Do not edit.

export interface Change {
  path: string
  kind: 'added' | 'modified' | 'deleted'
  isDirectory: boolean
}

/** The changes of one command, or all those since a checkpoint. */
export class ChangeSet {
  changes(): Promise<Change[]>
  diff(): Promise<string>
  restore(paths: Array<string> | undefined | null, force: boolean): Promise<Restored>
  release(): void
}

/** srt's `customConfig`, and the folder that its relative entries start from. */
export interface CustomConfig {
  config: unknown
  cwd: string
}

export interface Entry {
  name: string
  type: import('../index.js').Entry['type']
}

export interface EventMessage {
  sandbox: number
  /** The policy's `name`. */
  sandboxName?: string
  run: number
  /** The event's `type` and its public fields, with times as text. */
  fields: Record<string, any>
  /** For a violation. */
  stored?: StoredViolation
}

/** With neither `filterRequest` nor `rule`, it asks whether a callback wants more of the body. */
export interface ExchangeQuestion {
  exchange: number
  request?: Request
  filterRequest?: import('../index.js').FilterRequestCallback
  rule?: RuleQuestion
}

export interface ExchangeUpdate {
  exchange: number
  kind: 'body' | 'judged' | 'response' | 'ended'
  /** For `body`, unless that has ended. */
  chunk?: Buffer
  response?: Response
}

/** One call of a file tool. It has the policy of the moment at which it was made. */
export class FileCall {
  abort(): void
  end(): void
  readFile(path: string, range: ReadRange): Promise<Buffer>
  open(path: string, range: ReadRange): Promise<OpenFile>
  writeFile(path: string, data: Uint8Array, flag: 'w' | 'a' | 'wx', mode: number): Promise<void>
  /** Resolves to the number of replacements. */
  editFile(path: string, old: string, replacement: string, all: boolean): Promise<number>
  stat(path: string, follow: boolean): Promise<Status>
  readdir(path: string): Promise<Entry[]>
  mkdir(path: string, recursive: boolean): Promise<void>
  rename(from: string, to: string): Promise<void>
  rm(path: string, recursive: boolean, force: boolean): Promise<void>
  glob(pattern: string, search: Search, folders: boolean): Promise<FoundPaths>
  grep(pattern: string, search: Search, grep: Grep): Promise<FoundLines>
}

export interface FoundLines {
  items: Array<Match>
  truncated: boolean
}

export interface FoundPaths {
  items: Array<string>
  truncated: boolean
}

export interface Grep {
  path: string
  glob?: string
  literal: boolean
  ignoreCase: boolean
}

/** One for each JavaScript thread. */
export class Host {
  /** `notify` is called when there is something to `take`. It does not keep the process alive. */
  constructor(executable: string, ownFiles: Array<string>, notify: () => void)
  /** Empties the mailbox. */
  take(): Array<Message>
  /** An answer that cannot be understood allows nothing. */
  answer(id: number, answer: unknown): void
  probe(): import('../index.js').Enforcement
  /** Ends every command and removes every private folder, for a thread that is about to end. */
  retire(): void
}

/** Whether a command may reach a host that no list names. */
export interface HostQuestion {
  host: string
  port: number
  commandId: string
}

/** What is known of an image and its runtime only once a container runs. */
export interface Image {
  hasBash: boolean
  warnings: Array<string>
}

/** A judgement either has its result, or has stopped. After a question, run it again with one more answer. */
export interface Judgement {
  result?: any
  stop?: { refused: string } | { ask?: any; holds?: unknown }
}

export interface Launcher {
  /** The words before the command's own. */
  argv: Array<string>
  /** The number that its events will carry. */
  run: number
}

export class Manager {
  constructor(host: Host)
  /** The id that the current sandbox's messages are addressed to. */
  id(): number | null
  isInitialized(): boolean
  /** Returns warnings. */
  initialize(config: unknown, origin: Origin, asks: boolean, monitors: boolean): Array<string>
  /** Returns warnings. */
  update(config: unknown, origin: Origin): Array<string>
  /** `origin` is needed only before there is a policy. */
  wrap(text: string, shell: string | undefined | null, options: unknown, custom?: CustomConfig | undefined | null, origin?: Origin | undefined | null): Wrapped
  reset(): void
  checkDependencies(): { errors: string[]; warnings: string[] }
  registerList(commandId: string, allowed: Array<string>): void
  unregisterList(commandId: string): void
  /** The port and the password of a proxy on the host's loopback. */
  hostProxy(): [number, string] | null
  authority(): import('../index.js').MitmCA | null
  fileLists(): { denyRead: string[]; allowRead: string[] }
}

export interface Match {
  path: string
  line: number
  text: string
}

/** Exactly one of its fields is there. */
export interface Message {
  event?: EventMessage
  question?: QuestionMessage
  /** The `id` of a question whose answer nobody waits for any more. */
  cancellation?: number
  update?: ExchangeUpdate
}

/** A file that is open for `readStream`. */
export class OpenFile {
  /** The next bytes, or none at the end. */
  read(): Promise<Buffer>
  close(): void
}

/** The thread's folder, home and variables at the moment that it gives a policy. */
export interface Origin {
  cwd: string
  home: string
  env: Record<string, string>
}

/** Has one of `host`, `approval` and `exchange`. */
export interface QuestionMessage {
  /** For `Host.answer`. */
  id: number
  sandbox: number
  host?: HostQuestion
  approval?: any
  exchange?: ExchangeQuestion
}

export interface ReadRange {
  offset?: number
  length?: number
  startLine?: number
  endLine?: number
}

export interface Request {
  method: string
  url: string
  headers: Array<[string, string]>
  hasBody: boolean
  scheme: 'http' | 'https'
  sni?: string
  target: Target
  requestTarget: string
  normalizedRequestTarget: string
  requestTargetIsAmbiguous: boolean
}

export interface Response {
  status: number
  headers: Array<[string, string]>
}

export interface Restored {
  restored: Array<string>
  conflicts: Array<string>
}

export interface RuleQuestion {
  callbacks: import('../index.js').RuleCallbacks | undefined
  question: { ask: any } | { holds: unknown }
  target: Target
}

export class Sandbox {
  readonly id: number
  constructor(host: Host, layers: Array<unknown>, origin: Origin, asks: boolean, approves: boolean)
  enforcement(): import('../index.js').Enforcement
  startContainer(): Promise<Image | null>
  launcher(options: unknown, layers: Array<unknown>): Launcher
  /** Gives this run the policy of now. Call it before starting the launcher, and `removeChild` after its exit. */
  addChild(run: number): void
  setChildPid(run: number, pid: number): void
  removeChild(run: number): void
  /** Those of the host's variables that a command with these layers would get. */
  inheritable(layers: Array<unknown>, names: Array<string>): Array<string>
  interrupt(run: number, signal: number): void
  findShell(name?: string | undefined | null): string
  /** The whole of the present policy. */
  policy(): import('../index.js').Policy
  addLayer(layer: unknown): number
  removeLayer(id: number): void
  commands(): import('../index.js').RunningCommand[]
  abort(run: number): boolean
  killById(id: string, run?: number | undefined | null): Promise<boolean>
  checkpoint(): Promise<ChangeSet>
  changesOf(commandId: string): ChangeSet
  /** Throws unless the policy has `changes.track`. */
  ensureTracked(): void
  kill(run: number): boolean
  signal(run: number, signal: number): boolean
  startShellRun(shell: number, commandId: string, text: string, cwd: string): ShellRun
  /** Text that changes whenever a shell has to be started anew to follow the policy. */
  launchRules(): string
  check(access: unknown): import('../index.js').Verdict
  /** The policy's `cwd`, with links followed. */
  cwd(): string
  tmpdir(): string
  fileCall(): FileCall
  expose(port: number, hostPort?: number | undefined | null): Promise<number>
  unexpose(hostPort: number): Promise<void>
  close(graceMs: number): Promise<void>
  /** Ends the grace period of `close`. */
  killAll(): void
  /** For once the sandbox has closed, and its last messages have been taken. */
  releaseCallbacks(): void
}

export interface Search {
  cwd: string
  ignored: boolean
  limit: number
}

export class ShellRun {
  /** Returns the run's changes, if they are tracked. Only the first call counts. */
  finish(exitCode: number | undefined | null, timedOut: boolean, printedTooMuch: boolean): Array<Change> | null
}

export interface Status {
  type: import('../index.js').Entry['type']
  size: number
  mode: number
  mtimeMs: number
}

/** What srt's violation store keeps. */
export interface StoredViolation {
  line: string
  command: string
}

export interface Target {
  host: string
  port: number
}

export class Terminal {
  constructor()
  /** A descriptor that the caller owns, and must close. */
  copyMaster(): number
  /** A descriptor that is good until `close`. */
  inner(): number
  resize(columns: number, rows: number): void
  /** The next line that was typed and that no program has read. */
  takeInput(): Buffer | null
  discardInput(): void
  close(): void
}

export interface Wrapped {
  argv: Array<string>
  warnings: Array<string>
}

/** A CA's certificate for this key. */
export function certifyCa(key: string, name: string, days: number): string

/** What is wrong with the pair, if anything. */
export function checkCa(certificate: string, key: string): string | null

/** Text without the characters that could hide something from a reader or close a tag. */
export function cleanText(text: string): string

export function judgeConnection(rules: unknown, visibility: string, answers: Array<any>): Judgement

export function judgeRequest(rules: unknown, facts: unknown, answers: Array<any>): Judgement

export function mustBeRead(rules: unknown): boolean

/** Joins words into a shell command. */
export function quote(words: Array<string>): string

/** Those of `paths` that a policy's `denyRead` and `allowRead` leave readable. No link is followed. */
export function readablePaths(policy: unknown, origin: Origin, paths: Array<string>): Array<string>

/** The rules that concern one host, with their paths as the sources of regular expressions. */
export function rulesOnHost(lists: unknown, host: string, port?: number | undefined | null): unknown

/** Judges a value as srt's schema would, as the part of a configuration at the dotted path `section`. */
export function validate(section: string, value: unknown): { issues: import('../index.js').SchemaIssue[]; stripped: (string | number)[][] }

export function verdictOnRequest(rules: unknown, method: string, path: string, answers: Array<any>): Judgement

export function version(): string
