// One contender's host process. It takes one job as JSON, and prints its samples.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'

/** @type {{ job: keyof typeof JOBS, contender: string, config: any, command: string, times: number, bubblewrap: string, baseline?: string }} */
const { job, contender, config, command, times, bubblewrap, baseline } = JSON.parse(readFileSync(0, 'utf8'))
const PACKAGES = { srt: 'srt-reference', cordon: '../index.js', baseline: `${baseline}/index.js` }

/** @returns {Promise<(text: string) => Promise<string>>} a function that wraps a command and runs it */
async function start() {
  if (contender === 'bare') return (text) => run(`bash -c '${text}'`)
  if (contender === 'bubblewrap') {
    await import('./empty.cjs')
    return (text) => run(`${bubblewrap} bash -c '${text}'`)
  }
  const { SandboxManager } = await import(PACKAGES[/** @type {keyof PACKAGES} */ (contender)])
  await SandboxManager.initialize(config)
  return async (text) => {
    const output = await run(await SandboxManager.wrapWithSandbox(text))
    SandboxManager.cleanupAfterCommand()
    return output
  }
}

/** @param {string} line */
async function run(line) {
  const child = spawn(line, { shell: true, stdio: ['ignore', 'pipe', 'inherit'] })
  let output = ''
  child.stdout.on('data', (chunk) => (output += chunk))
  const [code] = await once(child, 'close')
  if (code !== 0) throw new Error(`${contender}: exit ${code}: ${line.slice(-200)}`)
  return output
}

/** @param {() => Promise<unknown>} work */
async function timed(work, count = times) {
  const samples = []
  while (samples.length < count) {
    const began = performance.now()
    await work()
    samples.push(performance.now() - began)
  }
  return samples
}

const open = async () => (await import('../index.js')).createSandbox(config)

/** Every process of this host counts, though an idle sandbox should have none. */
function residentMebibytes() {
  globalThis.gc?.()
  return Number(/^Pss:\s+(\d+)/m.exec(readFileSync('/proc/self/smaps_rollup', 'utf8'))?.[1]) / 1024
}

/** @param {number} count */
async function openUsed(count) {
  for (let n = 0; n < count; n++) await (await open()).exec('true')
}

const JOBS = {
  first: () => timed(async () => (await start())(command), 1),
  async each() {
    const wrapAndRun = await start()
    return timed(() => wrapAndRun(command))
  },
  /** The command prints its own figure. */
  async reported() {
    const wrapAndRun = await start()
    const samples = []
    while (samples.length < times) samples.push(Number(await wrapAndRun(command)))
    return samples
  },
  create: () => timed(open),
  async exec() {
    const sandbox = await open()
    return timed(async () => {
      const { exitCode, stderr } = await sandbox.exec(command)
      if (exitCode !== 0) throw new Error(stderr)
    })
  },
  /** `command` is how many layers there are. */
  async layers() {
    const sandbox = await open()
    const layer = (/** @type {number} */ n) => ({ network: { allowedDomains: [`host${n}.example.test`] } })
    return timed(async () => {
      const removers = Array.from({ length: Number(command) }, (_, n) => sandbox.update(layer(n)))
      if (!sandbox.check({ connect: 'host0.example.test' }).allowed) throw new Error('the first layer was lost')
      for (const remove of removers) remove()
    })
  },
  async check() {
    const sandbox = await open()
    return timed(async () => sandbox.check({ write: 'project0/file' }))
  },
  async undo() {
    const sandbox = await open()
    return timed(async () => {
      const checkpoint = await sandbox.checkpoint()
      await sandbox.exec(command)
      if ((await checkpoint.restore()).restored.length !== 1) throw new Error('nothing was restored')
      await checkpoint.release()
    })
  },
  async shell() {
    const shell = await (await open()).shell()
    return timed(() => shell.run(command))
  },
  /** `command` is the pattern, which one line matches. */
  async grep() {
    const sandbox = contender === 'bare' ? undefined : await open()
    const search = () => sandbox?.grep(command) ?? run(`exec rg --hidden --glob '!.git' -n '${command}' .`)
    return timed(async () => {
      if ((await search()).length === 0) throw new Error(`${contender} found nothing`)
    })
  },
  async readFile() {
    const sandbox = await open()
    await sandbox.writeFile('small.txt', 'text')
    // Until its change time is a clock tick old, the top folder is listed again for each call.
    await new Promise((resolve) => setTimeout(resolve, 50))
    return timed(() => sandbox.readFile('small.txt'))
  },
  async idleMemory() {
    await openUsed(1)
    const before = residentMebibytes()
    await openUsed(times)
    return [(residentMebibytes() - before) / times]
  },
  async idleProcessor() {
    await openUsed(times)
    const samples = []
    // V8 collects garbage once or twice after a busy spell, which the median leaves out.
    for (let window = 0; window < 7; window++) {
      const before = process.cpuUsage()
      await new Promise((resolve) => setTimeout(resolve, 2000))
      const { user, system } = process.cpuUsage(before)
      samples.push((user + system) / 2000)
    }
    return samples
  },
  async amongMany() {
    await openUsed(Number(command))
    const sandbox = await open()
    return timed(() => sandbox.exec('true'))
  },
}

console.log(JSON.stringify(await JOBS[job]()))
if (contender === 'srt') await (await import(PACKAGES.srt)).SandboxManager.reset()
process.exit(0)
