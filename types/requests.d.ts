// Looking inside requests: the filter, the rules, and the CA that ends TLS.

import type { IncomingHttpHeaders } from 'node:http'
import type { NetworkPolicy } from './policy.js'

/** Decides each request that the proxy can read. One that throws denies. */
export type FilterRequestCallback = (request: Request, info?: RequestInfo) => Promise<RequestDecision>

export interface RequestDecision {
  action: 'allow' | 'deny'
  /** What a refused command is told. */
  reason?: string
  /** The status of a refusal. The default is 403. */
  status?: number
  mark?: string
  removeHeaders?: string[]
  /** On plain HTTP this needs `network.allowPlaintextHeaderSet`. */
  setHeaders?: [name: string, value: string][]
  onResponse?: (status: number, headers: IncomingHttpHeaders) => void
}

/** What a `Request` cannot say. */
export interface RequestInfo {
  scheme?: 'http' | 'https'
  /** The server name in the TLS handshake. */
  sni?: string
  /** Where the proxy will connect. */
  target?: { host: string; port: number }
  /** The path and query as the command spelt them. */
  requestTarget?: string
  normalizedRequestTarget?: string
  requestTargetIsAmbiguous?: boolean
  /** Names and values in turn. */
  rawHeaders?: string[]
  /** Whether there is a body that the `Request` does not show. */
  unshownBody?: () => Promise<boolean>
}

export type MutateForwardedHeaders = (headers: IncomingHttpHeaders, destHost: string) => void

/** A host with an optional path, such as `github.com/me/**`, or some of those with a condition. */
export type NetworkGrant = string | { path: string | string[]; when?: unknown }

export type NetworkRestriction =
  | string
  | {
      path: string | string[]
      /** Handed to `ruleCallbacks.holds`. The rule applies when that answers true. */
      when?: unknown
      /** Requests that the rule leaves alone. */
      unless?: (string | { path?: string | string[]; when?: unknown })[]
      /** What a refused command is told. */
      reason?: string
      /** For `ruleCallbacks.ask`: how long its yes is meant to last. */
      yesLasts?: 'request' | 'session'
    }

export interface RuleCallbacks {
  /** `true` allows. Text is the reason for a refusal. */
  ask?: (question: RuleQuestion) => true | string | Promise<true | string>
  holds?: (when: unknown, request: Request) => boolean | Promise<boolean>
}

export type RuleQuestion = { host: string; port: number; rules: HostRule[] } & (
  | { about: 'address' | 'tunnel' }
  | { about: 'unlisted' | 'request'; request: Request; method: string; path: string }
)

export type NetworkRuleLists = Pick<
  NetworkPolicy,
  'allowRead' | 'allowWrite' | 'askRead' | 'askWrite' | 'denyRead' | 'denyWrite'
>

export type NetworkRules = NetworkRuleLists & Pick<NetworkPolicy, 'ruleCallbacks'>

/** A rule as it applies to one host. With no `paths` it covers them all. */
export interface HostRule {
  paths?: RegExp[]
  when?: unknown
  only?: 'reads' | 'writes'
  unless: { paths?: RegExp[]; when?: unknown }[]
  reason?: string
  yesLasts?: 'request' | 'session'
}

export interface HostRules {
  allow: HostRule[]
  ask: HostRule[]
  deny: HostRule[]
}

export type RuleVerdict =
  { action: 'allow' | 'unlisted' } | { action: 'ask'; rules: HostRule[] } | { action: 'deny'; reason: string }

export function hasNetworkRules(lists: NetworkRuleLists): boolean

export function hostOfRulePath(path: string): string

export function rulesOnHost(lists: NetworkRuleLists, host: string, port: number | undefined): HostRules

export function isForWholeHost(rule: HostRule): boolean

/** Whether these rules can be applied only by reading each request. */
export function mustBeRead(rules: HostRules): boolean

export function verdictOnRequest(
  rules: HostRules,
  method: string,
  url: URL,
  holds: (when: unknown) => boolean,
): RuleVerdict

/** `true` allows, text is the reason for a refusal, and `undefined` leaves it to the lists of hosts. */
export function judgeConnection(
  network: NetworkRules,
  host: string,
  port: number,
  sight: 'read' | 'unread' | 'tunnel',
): Promise<string | true | undefined>

/** `undefined` when the rules allow the request. */
export function refusalOfRequest(
  network: NetworkRules,
  request: Request,
  info?: RequestInfo,
): Promise<string | undefined>

/** Makes a CA for `network.tlsTerminate`. */
export function generateCa(options?: { cn?: string; validityDays?: number }): GeneratedCa

export interface GeneratedCa {
  certPem: string
  keyPem: string
}

export function validateCaPair(certPem: string, keyPem: string): CaPairValidation

export type CaPairValidation = { ok: true; thumbprint: string; notAfter: Date } | { ok: false; reason: string }

/** The certificate's SHA-1, in upper-case hex. */
export function certThumbprint(certPem: string): string

/** The CA with which the proxy ends TLS. */
export interface MitmCA extends GeneratedCa {
  certPath: string
  keyPath: string
  /** The CA and the system's roots in one file, as commands get them. */
  trustBundlePath: string
  /** Whether it was made for this sandbox. */
  ephemeral: boolean
}
