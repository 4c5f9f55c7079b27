// srt's configuration, which is a policy with five required lists, and the schemas that check it.

import type {
  AwsPairConfig,
  CredentialEnvVarConfig,
  CredentialFileConfig,
  CredentialsConfig,
  FilesystemPathEntry,
  FilesystemPolicy,
  GitPolicy,
  NetworkPolicy,
  Policy,
  RipgrepConfig,
  SeccompConfig,
  Sigv4Config,
  SrtWinConfig,
  WindowsConfig,
} from './policy.js'

export interface SandboxRuntimeConfig extends Policy {
  network: NetworkConfig
  filesystem: FilesystemConfig
  git?: GitConfig | undefined
}

export interface NetworkConfig extends NetworkPolicy {
  allowedDomains: string[]
  deniedDomains: string[]
}

export interface FilesystemConfig extends FilesystemPolicy {
  denyRead: FilesystemPathEntry[]
  allowWrite: FilesystemPathEntry[]
  denyWrite: FilesystemPathEntry[]
}

export interface GitConfig extends GitPolicy {
  safeDirectories: string[]
}

export type IgnoreViolationsConfig = Record<string, string[]>

/** Parses as a Zod schema does. It is not one, so it cannot be extended or be part of another. */
export interface Schema<T> {
  parse(value: unknown): T
  parseAsync(value: unknown): Promise<T>
  safeParse(value: unknown): SchemaResult<T>
  safeParseAsync(value: unknown): Promise<SchemaResult<T>>
}

export type SchemaResult<T> =
  { success: true; data: T; error?: never } | { success: false; error: SchemaError; data?: never }

export interface SchemaError extends Error {
  issues: SchemaIssue[]
  /** The same as `issues`. */
  errors: SchemaIssue[]
}

export interface SchemaIssue {
  code: 'invalid_type' | 'unrecognized_keys' | 'custom'
  path: (string | number)[]
  message: string
}

export const SandboxRuntimeConfigSchema: Schema<SandboxRuntimeConfig>
export const NetworkConfigSchema: Schema<NetworkConfig>
export const FilesystemConfigSchema: Schema<FilesystemConfig>
export const CredentialsConfigSchema: Schema<CredentialsConfig>
export const CredentialFileConfigSchema: Schema<CredentialFileConfig>
export const CredentialEnvVarConfigSchema: Schema<CredentialEnvVarConfig>
export const AwsPairConfigSchema: Schema<AwsPairConfig>
export const Sigv4ConfigSchema: Schema<Sigv4Config>
export const IgnoreViolationsConfigSchema: Schema<IgnoreViolationsConfig>
export const RipgrepConfigSchema: Schema<RipgrepConfig>
export const SeccompConfigSchema: Schema<SeccompConfig>
export const GitConfigSchema: Schema<GitConfig>
export const WindowsConfigSchema: Schema<WindowsConfig>
export const SrtWinConfigSchema: Schema<SrtWinConfig>
