// Tries the core behaviour on other kernels and processors, in QEMU guests that have no network device.
//   node scripts/qemu/run.mjs [--native] [--shell] [GUEST...]
// It runs on x64 Debian 12, and takes the binaries that `npm run build:all` left in npm/. With --native, the x64
// guests take those in native/. --shell gives a root shell in place of the cases, which `bash /cases.sh` then runs.
import { execFileSync, spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { parseArgs } from 'node:util'
import { root } from '../platforms.mjs'
import { cache, hostTools, kernel, userland } from './debian.mjs'

const NODE_VERSION = '20'
const TIME_LIMIT_MS = 60 * 60 * 1000
// Emulation is slow. At fixed addresses, QEMU translates a program's code once.
const BOOT_OPTIONS = 'quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests norandmaps'
const MODULES = /\/(9p|9pnet|9pnet_virtio|netfs|fscache|virtio\w*|(unix|inet|tcp)_diag)\.ko(\.xz)?$/

const X64 = {
  cpu: 'x64',
  debian: 'amd64',
  qemu: 'x86_64',
  console: 'ttyS0',
  machine: [],
}
const ARM64 = {
  cpu: 'arm64',
  debian: 'arm64',
  qemu: 'aarch64',
  console: 'ttyAMA0',
  machine: ['-machine', 'virt', '-cpu', 'cortex-a72'],
}
/** @typedef {typeof ARM64 & { flavour: string, bootOptions?: string }} Guest */
/** @type {Record<string, Guest>} */
const GUESTS = {
  'x64-6.1': { ...X64, flavour: 'linux-image-amd64' },
  'x64-6.12': { ...X64, flavour: 'linux-image-6.12-amd64' },
  'x64-6.1-no-ipv6': { ...X64, flavour: 'linux-image-amd64', bootOptions: 'ipv6.disable=1' },
  'arm64-6.1': { ...ARM64, flavour: 'linux-image-arm64' },
}

const { values: options, positionals } = parseArgs({
  options: { native: { type: 'boolean' }, shell: { type: 'boolean' } },
  allowPositionals: true,
})
const unknown = positionals.find((name) => !(name in GUESTS))
if (unknown) throw new Error(`${unknown} is not one of ${Object.keys(GUESTS).join(', ')}`)

const tools = hostTools()
const env = {
  ...process.env,
  PATH: `${tools}/usr/bin:${tools}/bin:${process.env.PATH}`,
  LD_LIBRARY_PATH: `${tools}/usr/lib/x86_64-linux-gnu:${tools}/lib/x86_64-linux-gnu`,
  QEMU_MODULE_DIR: `${tools}/usr/lib/x86_64-linux-gnu/qemu`,
}

const failed = []
for (const name of positionals.length > 0 ? positionals : Object.keys(GUESTS)) {
  console.log(`\n=== ${name} ===`)
  const folder = fs.mkdtempSync(join(tmpdir(), 'cordon-qemu-'))
  try {
    if (!(await boot(GUESTS[name], folder))) failed.push(name)
  } finally {
    fs.rmSync(folder, { recursive: true })
  }
}
console.log(failed.length > 0 ? `\nFailed: ${failed.join(', ')}` : '\nEvery guest passed.')
process.exitCode = failed.length > 0 ? 1 : 0

/**
 * @param {Guest} guest
 * @param {string} folder
 */
async function boot(guest, folder) {
  const system = kernel(guest.flavour, guest.debian)
  const [image] = fs.readdirSync(join(system, 'boot')).filter((name) => name.startsWith('vmlinuz'))
  const [tree, archive, shared] = ['tree', 'initrd', 'shared'].map((name) => join(folder, name))
  furnish(guest, system, tree)
  execFileSync('sh', ['-c', 'find . | cpio --quiet -o -H newc -R 0:0 > "$0"', archive], { cwd: tree, env })
  fs.mkdirSync(shared)

  const words = [
    ...guest.machine,
    ...['-m', '2048', '-nodefaults', '-nic', 'none', '-display', 'none', '-serial', 'stdio', '-no-reboot'],
    ...['-L', `${tools}/usr/share/qemu`, '-L', `${tools}/usr/share/seabios`],
    ...['-kernel', join(system, 'boot', image), '-initrd', archive],
    ...['-append', `console=${guest.console} ${BOOT_OPTIONS} ${guest.bootOptions ?? ''}`],
    ...['-virtfs', `local,path=${shared},mount_tag=shared,security_model=mapped-xattr`],
  ]
  if (options.shell) {
    console.log(`The guest's /mnt is ${shared}`)
    return spawnSync(`qemu-system-${guest.qemu}`, words, { env, stdio: 'inherit' }).status === 0
  }
  /** @type {['ignore', 'pipe', 'inherit']} */
  const stdio = ['ignore', 'pipe', 'inherit']
  const qemu = spawn(`qemu-system-${guest.qemu}`, words, { env, stdio, timeout: TIME_LIMIT_MS })
  const closed = once(qemu, 'close')
  let passed = false
  for await (const line of createInterface({ input: qemu.stdout })) {
    console.log(line)
    passed ||= /^[1-9]\d* passed, 0 failed$/.test(line)
  }
  await closed
  return passed
}

/**
 * Lays out the guest's files in `tree`.
 * @param {Guest} guest
 * @param {string} system
 * @param {string} tree
 */
function furnish({ cpu, debian }, system, tree) {
  /** @type {(from: string, to: string) => void} */
  const copy = (from, to) => fs.cpSync(from, join(tree, to), { recursive: true })
  execFileSync('cp', ['-a', userland(debian), tree])
  fs.rmSync(join(tree, 'usr/share'), { recursive: true })
  const modules = join(system, fs.existsSync(join(system, 'lib/modules')) ? 'lib/modules' : 'usr/lib/modules')
  for (const name of fs
    .readdirSync(modules, { recursive: true, encoding: 'utf8' })
    .filter((name) => MODULES.test(name))) {
    copy(join(modules, name), join('lib/modules', name))
    if (name.endsWith('.xz')) execFileSync('xz', ['-d', join(tree, 'lib/modules', name)])
  }

  const binaries = join(root, options.native && cpu === 'x64' ? 'native' : `npm/linux-${cpu}-gnu`)
  if (!fs.existsSync(join(binaries, 'cordon'))) throw new Error(`${binaries} has no build: run \`npm run build:all\``)
  for (const name of ['cordon', 'cordon.node']) copy(join(binaries, name), `opt/cordon/native/${name}`)
  for (const name of ['index.js', 'package.json', 'lib', 'scripts/qemu/addon.cjs'])
    copy(join(root, name), `opt/cordon/${name}`)
  for (const name of ['init', 'cases.sh']) copy(join(root, 'scripts/qemu', name), name)
  if (options.shell) fs.writeFileSync(join(tree, 'interactive'), '')
  copy(node(cpu), 'usr/bin/node')
  execFileSync('chmod', ['-R', 'a+rX', tree])
}

/** @param {string} cpu */
function node(cpu) {
  const folder = join(cache, `node-${cpu}`)
  const program = join(folder, 'package/bin/node')
  if (fs.existsSync(program)) return program
  fs.mkdirSync(folder, { recursive: true })
  const tarball = execFileSync('npm', ['pack', '--silent', `node-linux-${cpu}@${NODE_VERSION}`], { cwd: folder })
  execFileSync('tar', ['-xzf', tarball.toString().trim(), 'package/bin/node'], { cwd: folder })
  return program
}
