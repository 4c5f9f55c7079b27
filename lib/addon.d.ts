// The addon that addon/src builds. Structured values cross as JSON text.

type Json = string

export function version(): string
/** srt's verdict on a value, as the part of a configuration at the dotted path `section`. */
export function judge(section: string, value: Json): Json
/** Joins words into a shell command. */
export function quote(words: readonly string[]): string

export function rulesOnHost(lists: Json, host: string, port: number | undefined): Json
export function mustBeRead(rules: Json): boolean
/** This and the next two give `{ Ok }`, or `{ Err }` with a refusal or the next question. */
export function judgeConnection(rules: Json, sight: Json, answers: Json): Json
export function judgeRequest(rules: Json, facts: Json, answers: Json): Json
export function verdictOnRequest(rules: Json, method: string, path: string, answers: Json): Json
/** A CA's certificate for this key. */
export function certifyCa(key: string, name: string, days: number): string
/** What is wrong with the pair, if anything. */
export function checkCa(certificate: string, key: string): string | null

/** One for each JavaScript thread. */
export class Host {
  /** `ring` is called when there is something to `take`. */
  constructor(executable: string, ownFiles: string[], ring: () => void)
  take(): Json
  answer(call: number, answer: Json): void
  probe(): Json
  retire(): void
}

export class Manager {
  constructor(host: Host)
  /** What the current sandbox's letters are addressed to. */
  id(): number | null
  isInitialized(): boolean
  /** Returns warnings. */
  initialize(config: Json, origin: Json, asks: boolean, monitors: boolean): string[]
  /** Returns warnings. */
  update(config: Json, origin: Json): string[]
  wrap(text: string, shell: string | undefined, options: Json, origin?: Json): { argv: string[]; warnings: string[] }
  reset(): void
  checkDependencies(): Json
  registerList(commandId: string, allowed: string[]): void
  unregisterList(commandId: string): void
  hostProxy(): Json
  authority(): Json
  fileLists(): Json
}

export class Sandbox {
  constructor(host: Host, layers: Json, origin: Json, asks: boolean)
  readonly id: number
  readonly enforcement: Json
  /** The words before a command's own, and the number that its events will carry. */
  launcher(options: Json): { argv: string[]; run: number }
  inheritable(options: Json, names: string[]): string[]
  interrupt(run: number, signal: number): void
  findShell(name?: string): string
  policy(): Json
  addLayer(layer: Json): number
  removeLayer(id: number): void
  commands(): Json
  kill(run: number): boolean
  forgetViolations(run: number): void
  check(question: Json): Json
  readFile(path: string): Promise<Buffer>
  writeFile(path: string, data: Uint8Array): Promise<void>
  expose(port: number): Promise<number>
  unexpose(hostPort: number): Promise<void>
  close(graceMs: number): Promise<void>
}

/** A pseudo-terminal. */
export class Terminal {
  constructor()
  /** A new descriptor of the outer end, for the caller to close. */
  copyMaster(): number
  /** The descriptor of the command's end, which stays the terminal's own. */
  inner(): number
  resize(columns: number, rows: number): void
  discardInput(): void
  close(): void
}
