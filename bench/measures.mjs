// Each row of the benchmark.
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { CONTAINER } from './container.mjs'
import { GROWTH } from './growth.mjs'
import { makeRepository, root } from './set-up.mjs'
import { BASELINE, BUBBLEWRAP, hosts, inTurn, many, WITHOUT_NAMESPACES, withFiles, withNetwork } from './turns.mjs'
import { UNDO } from './undo.mjs'
import { WORK } from './work.mjs'

/** @typedef {import('./set-up.mjs').Bench} Bench */

const ALL_LIMITS = {
  timeoutMs: 6e5,
  maxCpuSeconds: 600,
  maxMemoryMB: 4096,
  maxDiskMB: 4096,
  maxProcesses: 512,
  maxFileDescriptors: 1024,
  maxOutputBytes: 1e8,
}
const BOTH = { bare: {}, srt: {}, cordon: {} }

/** @param {Bench} bench */
function commandLines({ node, folder, config }) {
  const settings = join(folder, 'settings.json')
  writeFileSync(settings, JSON.stringify(config))
  return {
    bare: ['bash'],
    srt: [node, join(root, 'node_modules/srt-reference/dist/cli.js'), '-s', settings],
    cordon: [join(root, 'bin/cordon'), '-s', settings],
    'the executable alone': [join(root, 'native/cordon'), '-s', settings],
    ...(BASELINE && { baseline: [join(BASELINE, 'bin/cordon'), '-s', settings] }),
  }
}

/**
 * The proportional memory of these processes and all beneath them, in MiB.
 * @param {(number | undefined)[]} tops
 */
function memoryBeneath(tops) {
  const read = (/** @type {string} */ pid, /** @type {string} */ file, /** @type {RegExp} */ field) => {
    try {
      return Number(field.exec(readFileSync(`/proc/${pid}/${file}`, 'utf8'))?.[1] ?? 0)
    } catch {
      return 0
    }
  }
  const parents = new Map(readdirSync('/proc').map((pid) => [Number(pid), read(pid, 'status', /^PPid:\s+(\d+)/m)]))
  /** @type {(pid: number | undefined) => boolean} */
  const isBeneath = (pid) => Boolean(pid) && (tops.includes(pid) || isBeneath(parents.get(pid ?? 0)))
  return (
    [...parents.keys()]
      .filter(isBeneath)
      .reduce((sum, pid) => sum + read(`${pid}`, 'smaps_rollup', /^Pss:\s+(\d+)/m), 0) / 1024
  )
}

/** @type {(url: string, tunnel: string) => string} */
const download = (url, tunnel) =>
  `echo $(( $(curl -fsS ${tunnel} --noproxy "" -o /dev/null -w %{speed_download} ${url}) >> 20 ))`

/** @type {Record<string, import('./turns.mjs').Measure>} */
export const MEASURES = {
  first: {
    title: 'Import, initialize and the first command',
    unit: 'ms',
    take: (bench) => hosts(bench, 41, { job: 'first' }, { ...BOTH, bubblewrap: {} }),
  },
  wrap: {
    title: 'Wrap and run `true`',
    unit: 'ms',
    take: (bench) =>
      hosts(
        bench,
        11,
        { times: 30 },
        {
          bare: {},
          srt: { times: 6 },
          bubblewrap: {},
          cordon: {},
          'cordon exec': { job: 'exec' },
          'cordon exec, processScope': { job: 'exec', config: { ...bench.config, processScope: 'sandbox' } },
          'cordon on Landlock': { prefix: WITHOUT_NAMESPACES },
          'cordon shell run': { job: 'shell' },
        },
      ),
  },
  pattern: {
    title: 'The same with denyRead **/.env',
    unit: 'ms',
    take: (bench) => hosts(bench, 3, { times: 15, config: withFiles(bench, { denyRead: ['**/.env'] }) }, BOTH),
  },
  cli: {
    title: '`srt -c true`',
    unit: 'ms',
    take: (bench) =>
      inTurn(25, { ...commandLines(bench), bubblewrap: `${BUBBLEWRAP} bash`.split(' ') }, ([program, ...words], name) =>
        Array.from({ length: name === 'srt' ? 1 : 8 }, () => {
          const began = performance.now()
          const { status, stderr } = spawnSync(program, [...words, '-c', 'true'], {
            cwd: bench.workspace,
            env: bench.env,
          })
          if (status !== 0) throw new Error(`${name}: ${stderr}`)
          return performance.now() - began
        }),
      ),
  },
  memory: {
    title: 'Memory of each of ten command lines',
    unit: 'MiB',
    take: (bench) =>
      inTurn(1, commandLines(bench), async ([program, ...words]) => {
        const children = Array.from({ length: 10 }, () =>
          spawn(program, [...words, '-c', 'echo up; read done'], { cwd: bench.workspace, env: bench.env }),
        )
        await Promise.all(children.map((child) => once(child.stdout, 'data')))
        const total = memoryBeneath(children.map((child) => child.pid))
        await Promise.all(children.map((child) => child.stdin.end('\n') && once(child, 'close')))
        return [total / 10]
      }),
  },
  tunnel: {
    title: 'One CONNECT tunnel',
    unit: 'MiB/s',
    isRate: true,
    take: (bench) =>
      hosts(
        bench,
        3,
        { job: 'reported', times: 2, command: download(`http://127.0.0.1:${bench.ports.http}/1024`, '-p') },
        BOTH,
      ),
  },
  connections: {
    title: 'New connections, one after another',
    unit: '/s',
    isRate: true,
    take(bench) {
      const requests = `curl -fsS -p --noproxy "" -H Connection:close "http://127.0.0.1:${bench.ports.http}/0?[1-600]"`
      const command = `began=$(date +%s%N); ${requests} && echo $(( 600000000000 / ($(date +%s%N) - began) ))`
      return hosts(bench, 11, { job: 'reported', command }, BOTH)
    },
  },
  terminated: {
    title: 'A download through TLS termination',
    unit: 'MiB/s',
    isRate: true,
    take(bench) {
      const command = download(`https://localhost:${bench.ports.https}/512`, '')
      return hosts(
        bench,
        3,
        { job: 'reported', command, config: withNetwork(bench, { tlsTerminate: {} }) },
        { srt: {}, cordon: {} },
      )
    },
  },
  ...WORK,
  ...UNDO,
  ...CONTAINER,
  limits: {
    title: 'A build of ten C files',
    unit: 'ms',
    take(bench) {
      const cwd = join(bench.folder, 'building')
      mkdirSync(cwd)
      writeFileSync(
        join(cwd, 'unit.c'),
        `#include <stdio.h>\n${many(60, (n) => `int f${n}(int x) { return printf("%d", x * ${n}); }`).join('\n')}\n`,
      )
      const command = 'for n in $(seq 10); do cc -O2 -c unit.c -o $n.o || exit; done'
      return hosts(
        bench,
        9,
        { job: 'exec', command, cwd },
        { 'with no limits': {}, 'with all limits': { config: { ...bench.config, limits: ALL_LIMITS } } },
      )
    },
  },
  grepTool: {
    title: 'grep over 20,000 files',
    unit: 'ms',
    take: (bench) =>
      hosts(
        bench,
        5,
        { job: 'grep', command: 'val\\w+ = 12345$', times: 5 },
        { rg: { contender: 'bare' }, cordon: {} },
      ),
  },
  read: {
    title: 'readFile of a small file',
    unit: 'ms',
    take(bench) {
      const [empty, large] = [0, 200_000].map((files) => makeRepository(join(bench.folder, `read-${files}`), files))
      return hosts(
        bench,
        3,
        { job: 'readFile', times: 101 },
        { 'no other files': { cwd: empty }, '200,000 files': { cwd: large } },
      )
    },
  },
  create: {
    title: 'createSandbox, against the first command of srt',
    unit: 'ms',
    take: (bench) =>
      hosts(
        bench,
        5,
        { job: 'create' },
        { srt: { job: 'first' }, 'the first, with its import': {}, 'each later one': { times: 21 } },
      ),
  },
  idle: {
    title: 'Memory of each idle sandbox that has run a command',
    unit: 'MiB',
    take: (bench) => hosts(bench, 3, { job: 'idleMemory' }, { 'of 10': { times: 10 }, 'of 100': { times: 100 } }),
  },
  rest: {
    title: 'Processor time of a host with idle sandboxes',
    unit: 'ms/s',
    take: (bench) =>
      hosts(bench, 1, { job: 'idleProcessor' }, { 'with none': { times: 0 }, 'with 100': { times: 100 } }),
  },
  files: {
    title: 'Growth with files, under denyRead **/.env',
    unit: 'ms',
    take(bench) {
      const cwd = makeRepository(join(bench.folder, 'large'), 200_000)
      return hosts(
        bench,
        2,
        { times: 11, config: withFiles(bench, { denyRead: ['**/.env'] }) },
        { '20,000 files': {}, '200,000 files': { cwd } },
      )
    },
  },
  rules: {
    title: 'Growth with denyWrite entries that exist',
    unit: 'ms',
    take(bench) {
      const file = (/** @type {number} */ n) =>
        `package${Math.floor(n / 1000)}/module${Math.floor(n / 100) % 10}/part${Math.floor(n / 20) % 5}/file${n % 20}.js`
      const rules = (/** @type {number} */ count) => ({ config: withFiles(bench, { denyWrite: many(count, file) }) })
      return hosts(bench, 2, { times: 5 }, { '1,000 rules': rules(1000), '10,000 rules': rules(10_000) })
    },
  },
  hosts: {
    title: 'Growth with allowed hosts, for a command that makes one request',
    unit: 'ms',
    take(bench) {
      const list = (/** @type {number} */ count) => [
        ...many(count, (n) => `host${n}.example.test`),
        ...bench.config.network.allowedDomains,
      ]
      const listed = (/** @type {number} */ count) => ({ config: withNetwork(bench, { allowedDomains: list(count) }) })
      const command = `curl -fsS --noproxy "" http://127.0.0.1:${bench.ports.http}/0`
      return hosts(bench, 3, { times: 11, command }, { '1,000 hosts': listed(1000), '10,000 hosts': listed(10_000) })
    },
  },
  ...GROWTH,
  sandboxes: {
    title: 'Growth with open sandboxes, for one exec',
    unit: 'ms',
    take: (bench) =>
      hosts(
        bench,
        2,
        { job: 'amongMany', times: 31 },
        { 'among 10': { command: '10' }, 'among 100': { command: '100' } },
      ),
  },
}
