// Generated from crates/policy by `npm run types`.

import type { FilterRequestCallback, NetworkGrant, NetworkRestriction, RuleCallbacks } from './requests.js'

/** What a sandbox allows. Every key is optional. */
export interface Policy {
  /** For editors: where the JSON Schema is. */
  $schema?: string | undefined
  /** Appears in events and in the audit log. */
  name?: string | undefined
  /** Anchors the relative paths of every layer, and is where commands start. */
  cwd?: string | undefined
  /** macOS: `allow` permits every operation that no rule names. */
  default?: Stance | undefined
  network?: NetworkPolicy | undefined
  filesystem?: FilesystemPolicy | undefined
  credentials?: CredentialsConfig | undefined
  git?: GitPolicy | undefined
  changes?: ChangesConfig | undefined
  programs?: ProgramsConfig | undefined
  /** Linux: run commands in an image, through a container engine. */
  container?: ContainerConfig | undefined
  /** A writable HOME: a path, or `private` for one that goes with the sandbox. */
  home?: string | undefined
  /** Keep the private home from run to run, one for each `cwd`, in the user's state folder. */
  persistHome?: boolean | undefined
  /** Give the private home the user's registry settings, without tokens, and the tools that they have installed. */
  userTools?: boolean | undefined
  env?: EnvPolicy | undefined
  limits?: Limits | undefined
  /** `sandbox`: its commands see and signal each other, and what one leaves running lasts until `close`. The
default is `command`: each command has its processes to itself, and they end with it. */
  processScope?: ProcessScope | undefined
  /** For a host that is root: whom commands run as. */
  runAs?: Identity | undefined
  /** Linux: more system calls to refuse, by name. */
  denySyscalls?: string[] | undefined
  /** Guarantees without which nothing may run. */
  require?: Guarantee[] | undefined
  /** A JSON Lines file that gets every event and every allowed connection. */
  auditLog?: string | undefined
  /** From text in a command (`*` for all) to text in the violations that are not reported for it. */
  ignoreViolations?: Record<string, string[]> | undefined
  /** How many levels beneath a writable folder are searched for protected names, from 1 to 10. */
  mandatoryDenySearchDepth?: number | undefined
  /** Linux: use namespaces even where a fresh `/proc` cannot be mounted. */
  enableWeakerNestedSandbox?: boolean | undefined
  /** Linux: let commands make user namespaces, as a sandbox inside the sandbox must. */
  allowNestedUserNamespaces?: boolean | undefined
  /** macOS: allow the system's certificate service, which Go programs need. */
  enableWeakerNetworkIsolation?: boolean | undefined
  /** macOS: allow Apple Events and opening applications. */
  allowAppleEvents?: boolean | undefined
  /** macOS: allow pseudo-terminals. */
  allowPty?: boolean | undefined
  /** Accepted and unused. */
  ripgrep?: RipgrepConfig | undefined
  /** Accepted and unused. */
  seccomp?: SeccompConfig | undefined
  /** Accepted and unused. */
  bwrapPath?: string | undefined
  /** Accepted and unused. */
  socatPath?: string | undefined
  /** Accepted and unused. */
  javaAgentJarPath?: string | undefined
  /** Accepted and unused. */
  windows?: WindowsConfig | undefined
}

export type Stance = 'allow' | 'deny'

export interface NetworkPolicy {
  /** `monitor` lets unlisted hosts through and reports them. `open` is the host's own network. */
  mode?: NetworkMode | undefined
  /** Only `deny`. It must be said when the top-level `default` is `allow`. */
  default?: 'deny' | undefined
  /** Names, `*.` wildcards and IP addresses, each with an optional `:port`. */
  allowedDomains?: string[] | undefined
  /** Named groups of hosts to allow, such as `npm`, `pypi` or `github`. */
  allowedGroups?: HostGroup[] | undefined
  /** Wins over every allow. `*` and `*:22` are valid here. */
  deniedDomains?: string[] | undefined
  /** From an entry of `deniedDomains` to what a refused command is told. */
  deniedDomainReasons?: Record<string, string> | undefined
  /** Refuse unlisted hosts without asking. */
  strictAllowlist?: boolean | undefined
  /** More addresses and CIDR ranges that an allowed name must not resolve to. */
  deniedResolvedAddresses?: string[] | undefined
  /** The host's Unix sockets, or folders of them, that commands may connect to. */
  allowUnixSockets?: string[] | undefined
  /** Let commands connect to every Unix socket of the host. */
  allowAllUnixSockets?: boolean | undefined
  /** macOS: let commands listen on, and connect to, any loopback port. */
  allowLocalBinding?: boolean | undefined
  /** macOS: loopback ports that commands may connect to. */
  allowLocalPorts?: number[] | undefined
  /** macOS: more Mach services, each with an optional trailing `*`. */
  allowMachLookup?: string[] | undefined
  /** Hand HTTP proxy traffic to your own proxy on this loopback port. It then does all the filtering. */
  httpProxyPort?: number | undefined
  /** Hand SOCKS traffic to your own proxy on this loopback port. It then does all the filtering. */
  socksProxyPort?: number | undefined
  /** Where allowed traffic goes next. The default comes from the host's proxy variables. */
  parentProxy?: ParentProxyConfig | undefined
  /** Where GET and HEAD requests may go: a host, then an optional path. */
  allowRead?: NetworkGrant[] | undefined
  /** Where any request may go. */
  allowWrite?: NetworkGrant[] | undefined
  /** Where every request needs a yes from `ruleCallbacks.ask`. */
  askRead?: NetworkRestriction[] | undefined
  /** Where requests other than GET and HEAD need a yes from `ruleCallbacks.ask`. */
  askWrite?: NetworkRestriction[] | undefined
  /** Where no request may go. */
  denyRead?: NetworkRestriction[] | undefined
  /** Where only GET and HEAD requests may go. */
  denyWrite?: NetworkRestriction[] | undefined
  /** Answers the `when` conditions and the questions of request rules. */
  ruleCallbacks?: RuleCallbacks | undefined
  /** Decides each request that the proxy can read. */
  filterRequest?: FilterRequestCallback | undefined
  /** Let `filterRequest` set headers on plain HTTP requests too. */
  allowPlaintextHeaderSet?: boolean | undefined
  /** Headers to take out of every response that the proxy can read. */
  stripResponseHeaders?: string[] | undefined
  /** Refuse tunnels whose requests the proxy cannot read. */
  refuseOpaqueTunnels?: boolean | undefined
  /** Refuse a `Host` header or a TLS server name that differs from the host connected to. */
  requireHostMatch?: boolean | undefined
  /** What to do with a request target that servers could read in more than one way. */
  ambiguousRequestTarget?: TargetHandling | undefined
  /** End TLS in the proxy, so that rules and masking apply to HTTPS. */
  tlsTerminate?: TlsTerminateConfig | undefined
  /** Hand some hosts to your own proxy on a Unix socket. */
  mitmProxy?: MitmProxyConfig | undefined
}

export interface FilesystemPolicy {
  /** `allow` makes everything writable but `denyWrite`, with no protected names. */
  default?: Stance | undefined
  /** Ignore every file rule. */
  disabled?: boolean | undefined
  /** Paths and patterns to hide. */
  denyRead?: FilesystemPathEntry[] | undefined
  /** Paths and patterns to reopen inside hidden ones. */
  allowRead?: FilesystemPathEntry[] | undefined
  /** Paths and patterns that may be written. */
  allowWrite?: FilesystemPathEntry[] | undefined
  /** Paths and patterns that may not be written, present or not. Wins over `allowWrite`. */
  denyWrite?: FilesystemPathEntry[] | undefined
  /** Paths and patterns where a write waits for `approve`. Wins over `allowWrite`, and `denyWrite` wins over it. */
  askWrite?: FilesystemPathEntry[] | undefined
  /** Let commands change a repository's config, and add worktrees. Hooks stay closed. */
  allowGitConfig?: boolean | undefined
  /** `deny`: only `allowRead`, `allowWrite`, the system's folders and the toolchains on PATH can be read. */
  readDefault?: Stance | undefined
  /** Report refused reads too. On Linux that slows every `open` a little. */
  reportReads?: boolean | undefined
  /** How Linux guards protected names that do not exist yet. */
  absentNames?: AbsentNames | undefined
  /** More names to protect as the always-protected ones are. One that ends in `/` is a folder. */
  protect?: string[] | undefined
  /** Always-protected names to open, such as `.vscode`. */
  unprotect?: string[] | undefined
  /** Give commands a writable `/tmp` that is the sandbox's own. That takes namespaces: elsewhere there is a warning. */
  privateTmp?: boolean | undefined
  /** Leave the protected names that the sandbox's own commands created, such as those of a clone, writable. */
  unprotectCreated?: boolean | undefined
  /** Devices to pass in, such as `/dev/kvm`. */
  allowDevices?: string[] | undefined
}

export interface CredentialsConfig {
  /** Files to hide or to mask. */
  files?: CredentialFileConfig[] | undefined
  /** Variables to withhold or to mask. */
  envVars?: CredentialEnvVarConfig[] | undefined
  /** Put real values into plain HTTP requests too. */
  allowPlaintextInject?: boolean | undefined
  /** Masked variables that together sign AWS requests. */
  awsPairs?: AwsPairConfig[] | undefined
  /** What to do with AWS requests that cannot be signed again. */
  sigv4?: Sigv4Config | undefined
}

export interface GitPolicy {
  /** Repositories that git should trust whoever owns them. */
  safeDirectories?: string[] | undefined
  /** When `cwd` is a linked worktree, open the least of its repository that lets it commit. */
  worktree?: boolean | undefined
  /** Make the git folder of the repository around `cwd` writable, apart from its protected names. */
  openRepository?: boolean | undefined
  /** Let commands change git settings that run no program, and keep programs out of the repositories that they make. */
  vetChanges?: boolean | undefined
}

export interface ChangesConfig {
  /** Record what commands and file tools change, so that it can be listed and undone. */
  track?: boolean | undefined
  /** The folder for old versions. The default is in the user's state folder. */
  store?: string | undefined
  /** How large the store may grow before changes are refused. The default is 10240. */
  maxMB?: number | undefined
  /** Paths and patterns whose changes are not recorded. */
  ignore?: FilesystemPathEntry[] | undefined
}

export interface ProgramsConfig {
  /** Programs that may not be started, such as `git push`. This stops mistakes, and is no boundary. */
  deny?: ProgramRule[] | undefined
  /** Programs that wait for `approve`. A deny wins. */
  ask?: ProgramRule[] | undefined
}

export interface ContainerConfig {
  /** An image that the engine already has. Nothing is pulled. */
  image?: string | undefined
  /** The default is the first of the two that works. */
  engine?: Engine | undefined
  /** An OCI runtime that the engine knows, such as `runsc` for a kernel of its own. */
  runtime?: string | undefined
}

export interface EnvPolicy {
  /** Which of the host's variables commands get. `core` is PATH, HOME, USER, SHELL, TERM, TZ and the locale. */
  inherit?: Inherit | undefined
  /** More of the host's variables to pass on. A trailing `*` matches any ending. */
  keep?: string[] | undefined
  /** Variables to set. */
  set?: Record<string, string> | undefined
}

/** Each counts for one command's whole tree. `null` lifts an earlier layer's limit. */
export interface Limits {
  /** Wall-clock time. */
  timeoutMs?: number | null | undefined
  /** A timeout or an abort sends SIGTERM, and SIGKILL this much later. The default is 0: SIGKILL at once. */
  graceMs?: number | null | undefined
  /** Processor time, user and system. */
  maxCpuSeconds?: number | null | undefined
  /** Memory in use, with files in memory-backed folders. */
  maxMemoryMB?: number | null | undefined
  /** Bytes written to storage. */
  maxDiskMB?: number | null | undefined
  /** Processes and threads alive at once. */
  maxProcesses?: number | null | undefined
  /** Open descriptors, for each process. */
  maxFileDescriptors?: number | null | undefined
  /** Standard output and standard error together. */
  maxOutputBytes?: number | null | undefined
}

/** Which processes a command can signal, and how long they last. */
export type ProcessScope = 'command' | 'sandbox'

export interface Identity {
  uid: number
  gid: number
}

export type Guarantee = 'writes' | 'reads' | 'protectedNames' | 'network' | 'unixSockets' | 'processIsolation'

export interface RipgrepConfig {
  command: string
  args?: string[] | undefined
  argv0?: string | undefined
}

export interface SeccompConfig {
  applyPath?: string | undefined
  argv0?: string | undefined
}

export interface WindowsConfig {
  backend?: 'mxc' | 'srt-win' | undefined
  sandboxUser?: string | undefined
  sublayerGuid?: string | undefined
  wfpSublayerGuid?: string | undefined
  proxyPortRange?: [number, number] | undefined
  srtWin?: SrtWinConfig | undefined
}

export type NetworkMode = 'allowlist' | 'monitor' | 'open'

export type HostGroup =
  | 'npm'
  | 'pypi'
  | 'conda'
  | 'cargo'
  | 'go'
  | 'maven'
  | 'gradle'
  | 'rubygems'
  | 'nuget'
  | 'composer'
  | 'github'
  | 'gitlab'
  | 'bitbucket'

export interface ParentProxyConfig {
  /** The proxy for plain HTTP: an `http:`, `https:`, `socks5:` or `socks5h:` URL. */
  http?: string | undefined
  /** The proxy for tunnels. The default is `http`. */
  https?: string | undefined
  /** Comma-separated names, suffixes and CIDR ranges that are reached directly. */
  noProxy?: string | undefined
}

export type TargetHandling = 'refuse' | 'asSpelled' | 'normalize'

export interface TlsTerminateConfig {
  /** Your own CA's certificate, as PEM. Without it a CA is made for the sandbox. */
  caCertPath?: string | undefined
  /** The key of `caCertPath`, as PEM. Commands cannot read it. */
  caKeyPath?: string | undefined
  /** Hosts whose TLS passes through untouched. */
  excludeDomains?: string[] | undefined
  /** More PEM files of roots to trust. */
  extraCaCertPaths?: string[] | undefined
  /** How many terminated tunnels may be open at once. */
  maxTunnels?: number | undefined
  /** How long a command may take over its TLS handshake. */
  handshakeTimeoutMs?: number | undefined
}

export interface MitmProxyConfig {
  /** The Unix socket that your proxy listens on. */
  socketPath: string
  /** The hosts that go to it. */
  domains: string[]
}

/** A path or a pattern. The object form is never a pattern. */
export type FilesystemPathEntry = string | { path: string; literal: true }

export type AbsentNames = 'broker' | 'placeholders'

export interface CredentialFileConfig {
  /** The file, or in mode `deny` also a folder or a pattern. */
  path: string
  /** `deny` withholds it. `mask` shows a stand-in. */
  mode: CredentialMode
  /** A regular expression whose first group is the secret. Without it the whole text is. */
  extract?: string | undefined
  /** What to do when `extract` finds nothing. */
  onExtractNoMatch?: NoMatchHandling | undefined
  /** Make the stand-in a well-formed token of this kind. */
  decode?: TokenFormat | undefined
  /** With `decode`: mask these claims rather than the whole token. */
  maskClaims?: string[] | undefined
  /** Also mask copies of the secret that `extract` does not match. */
  maskDuplicates?: boolean | undefined
  /** The hosts that get the real value. The default is `allowedDomains`. */
  injectHosts?: string[] | undefined
}

export interface CredentialEnvVarConfig {
  /** The variable. */
  name: string
  /** `deny` withholds it. `mask` shows a stand-in. */
  mode: CredentialMode
  /** A regular expression whose first group is the secret. Without it the whole value is. */
  extract?: string | undefined
  /** What to do when `extract` finds nothing. */
  onExtractNoMatch?: NoMatchHandling | undefined
  /** Make the stand-in a well-formed token of this kind. */
  decode?: TokenFormat | undefined
  /** With `decode`: mask these claims rather than the whole token. */
  maskClaims?: string[] | undefined
  /** The hosts that get the real value. The default is `allowedDomains`. */
  injectHosts?: string[] | undefined
}

export interface AwsPairConfig {
  /** The masked variable that holds the access key's id. */
  accessKeyIdVar: string
  /** The masked variable that holds the secret key. */
  secretAccessKeyVar: string
  /** The masked variable that holds the session token. */
  sessionTokenVar?: string | undefined
}

export interface Sigv4Config {
  /** Uploads whose chunks are each signed. */
  streaming?: Sigv4Handling | undefined
  /** URLs that carry their signature. */
  presigned?: Sigv4Handling | undefined
  /** Multi-region signatures. */
  sigv4a?: Sigv4Handling | undefined
}

/** A program's name, its first operands, and options that must be present in any order or grouping. `git push` matches
`git -C x push -f` and not `git commit -m push`. `rm -rf` matches `rm -f -r x`. */
export type ProgramRule = string | { match: string; reason: string }

/** A program that runs containers. */
export type Engine = 'podman' | 'docker'

export type Inherit = 'all' | 'core' | 'none'

export interface SrtWinConfig {
  path: string
}

export type CredentialMode = 'deny' | 'mask'

export type NoMatchHandling = 'warn' | 'deny' | 'error'

export type TokenFormat = 'jwt'

export type Sigv4Handling = 'deny' | 'passthrough'
