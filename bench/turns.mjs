// Runs contenders in turn, round after round, so that a busy moment falls on all alike.
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { root } from './set-up.mjs'

/** @typedef {import('./set-up.mjs').Bench} Bench */
/** @typedef {{ title: string, unit: string, isRate?: boolean, take: (bench: Bench) => Promise<Record<string, number>> }} Measure */
/** @typedef {{ contender?: string, job?: string, command?: string, times?: number, config?: any, cwd?: string, prefix?: string[] }} Entry */

/** Refuses new user namespaces, as a container does, so that Cordon takes its Landlock back end. */
export const WITHOUT_NAMESPACES = [
  'unshare',
  '-Ur',
  'sh',
  '-c',
  'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"',
  'sh',
]
/** Another built checkout, such as the last release. It runs beside this one in the rows that use only srt's interface. */
export const BASELINE = process.env.CORDON_BENCH_BASELINE
export const BUBBLEWRAP = 'bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc'

/** @param {number[]} samples */
const median = (samples) => samples.toSorted((a, b) => a - b)[samples.length >> 1]

/**
 * @template T
 * @param {number} rounds
 * @param {Record<string, T>} entries
 * @param {(entry: T, name: string) => number[] | Promise<number[]>} sample
 */
export async function inTurn(rounds, entries, sample) {
  const samples = Object.fromEntries(Object.keys(entries).map((name) => [name, /** @type {number[]} */ ([])]))
  for (let round = 0; round < rounds; round++) {
    for (const [name, entry] of Object.entries(entries)) samples[name].push(...(await sample(entry, name)))
  }
  return Object.fromEntries(Object.entries(samples).map(([name, all]) => [name, median(all)]))
}

/**
 * Runs each entry in a host process of its own.
 * @param {Bench} bench
 * @param {number} rounds
 * @param {Entry} common
 * @param {Record<string, Entry>} entries
 */
export function hosts({ node, config, workspace, env }, rounds, common, entries) {
  const isInEveryRelease = !common.job || ['first', 'reported'].includes(common.job)
  const compared = BASELINE && entries.cordon && isInEveryRelease ? { ...entries, baseline: entries.cordon } : entries
  return inTurn(rounds, compared, (entry, name) => {
    const contender = ['bare', 'srt', 'bubblewrap', 'baseline'].includes(name) ? name : 'cordon'
    const {
      prefix = [],
      cwd = workspace,
      ...job
    } = {
      contender,
      job: 'each',
      command: 'true',
      times: 1,
      config,
      bubblewrap: BUBBLEWRAP,
      baseline: BASELINE,
      ...common,
      ...entry,
    }
    const [program, ...words] = [...prefix, node, '--expose-gc', join(root, 'bench/host.mjs')]
    return JSON.parse(execFileSync(program, words, { cwd, env, input: JSON.stringify(job), encoding: 'utf8' }))
  })
}

/** @type {(bench: Bench, more: object) => object} */
export const withFiles = ({ config }, more) => ({ ...config, filesystem: { ...config.filesystem, ...more } })
/** @type {(bench: Bench, more: object) => object} */
export const withNetwork = ({ config }, more) => ({ ...config, network: { ...config.network, ...more } })
/** @type {(count: number, spell: (n: number) => string) => string[]} */
export const many = (count, spell) => Array.from({ length: count }, (_, n) => spell(n))
