// The rows of the container level, beside the engine alone. They need root, podman, runc, runsc and busybox-static.
import { execFile } from 'node:child_process'
import { existsSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { IMAGE, importImage } from '../__test__/support/image.mjs'
import cordon from '../index.js'
import { inTurn } from './turns.mjs'

/** @typedef {import('./set-up.mjs').Bench} Bench */

const RUNTIME_FLAGS = { runc: [], runsc: ['--runtime-flag=network=none', '--runtime-flag=ignore-cgroups'] }
const podman = (/** @type {string[]} */ ...words) => promisify(execFile)('podman', words)

/** @param {() => Promise<unknown>} work */
async function timed(work) {
  const began = performance.now()
  await work()
  return performance.now() - began
}

/**
 * @param {Bench} bench
 * @param {keyof RUNTIME_FLAGS} runtime
 */
function contenders({ folder, workspace, config }, runtime) {
  const store = join(folder, 'engine')
  if (!existsSync(store)) {
    mkdirSync(store)
    Object.assign(process.env, importImage(store))
  }
  const engine = [`--runtime=${runtime}`, ...RUNTIME_FLAGS[runtime]]
  const run = [...engine, 'run', '--rm', '--network=none', `--volume=${workspace}:${workspace}`]
  const open = () => cordon.createSandbox({ ...config, cwd: workspace, container: { image: IMAGE, runtime } })
  return { engine, run, open }
}

/** @param {import('../index.js').Sandbox} sandbox */
async function runTrue(sandbox) {
  const { exitCode, stderr } = await sandbox.exec('true')
  if (exitCode !== 0) throw new Error(stderr)
}

/**
 * @param {keyof RUNTIME_FLAGS} runtime
 * @returns {Record<string, import('./turns.mjs').Measure>}
 */
const rows = (runtime) => ({
  [`${runtime}First`]: {
    title: `Start a container under ${runtime}, and run the first command`,
    unit: 'ms',
    take(bench) {
      const { run, open } = contenders(bench, runtime)
      const first = async (/** @type {boolean} */ countsClose) => {
        const began = performance.now()
        const sandbox = await open()
        await runTrue(sandbox)
        const done = performance.now()
        await sandbox.close()
        return (countsClose ? performance.now() : done) - began
      }
      const entries = {
        'podman run --rm': () => timed(() => podman(...run, IMAGE, 'sh', '-c', 'true')),
        cordon: () => first(false),
        'cordon, with close': () => first(true),
      }
      return inTurn(15, entries, async (work) => [await work()])
    },
  },
  [`${runtime}Later`]: {
    title: `Each later command under ${runtime}`,
    unit: 'ms',
    async take(bench) {
      const { engine, run, open } = contenders(bench, runtime)
      const id = (await podman(...run, '--detach', IMAGE, 'sleep', '600')).stdout.trim()
      const sandbox = await open()
      const entries = {
        'podman exec': () => podman(...engine, 'exec', id, 'sh', '-c', 'true'),
        cordon: () => runTrue(sandbox),
      }
      try {
        return await inTurn(21, entries, async (work) => [await timed(work)])
      } finally {
        await Promise.all([sandbox.close(), podman(...engine, 'rm', '--force', '--time=0', id)])
      }
    },
  },
})

export const CONTAINER = { ...rows('runc'), ...rows('runsc') }
