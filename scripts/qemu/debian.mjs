// Unpacks Debian packages into private folders. Nothing is installed, so this needs no root and removes nothing.
import { execFileSync } from 'node:child_process'
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { toolchainFolder } from '../toolchain.mjs'

export const cache = join(toolchainFolder, 'qemu')
const lists = join(cache, 'lists')

/**
 * Runs an apt program on the private package lists.
 * @param {string} program
 * @param {string} architecture
 * @param {string[]} words
 */
function apt(program, architecture, words, settings = {}) {
  const all = { 'Dir::State::Lists': lists, 'Dir::Cache': cache, 'APT::Architecture': architecture, ...settings }
  const options = Object.entries({ ...all, 'Debug::NoLocking': 1, 'APT::Sandbox::User': 'root' })
  const flags = [...options.map((pair) => `-o${pair.join('=')}`), '-oAPT::Architectures=amd64,arm64']
  return execFileSync(program, ['-qq', ...flags, ...words], { encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] })
}

/**
 * Returns the folder `name`, which holds the packages that `download` puts into the folder that it is given.
 * @param {string} name
 * @param {(archives: string) => unknown} download
 */
function unpacked(name, download) {
  const folder = join(cache, name)
  if (existsSync(folder)) return folder
  console.log(`Downloading ${name}`)
  if (!existsSync(lists)) {
    mkdirSync(join(lists, 'partial'), { recursive: true })
    apt('apt-get', 'amd64', ['update'])
  }
  const [archives, partial] = [`${folder}.archives`, `${folder}.partial`]
  mkdirSync(join(archives, 'partial'), { recursive: true })
  download(archives)
  for (const file of readdirSync(archives).filter((file) => file.endsWith('.deb'))) {
    execFileSync('dpkg', ['-x', join(archives, file), partial])
  }
  renameSync(partial, folder)
  rmSync(archives, { recursive: true })
  return folder
}

/**
 * `packages` with each dependency that `status`, a list of installed packages, lacks.
 * @param {string} name
 * @param {string} architecture
 * @param {string[]} packages
 * @param {string} status
 */
function withDependencies(name, architecture, packages, status) {
  const words = ['install', '--download-only', '--reinstall', '--no-install-recommends', '--yes', ...packages]
  return unpacked(name, (archives) =>
    apt('apt-get', architecture, words, { 'Dir::Cache::Archives': archives, 'Dir::State::Status': status }),
  )
}

export const hostTools = () =>
  withDependencies('host', 'amd64', ['qemu-system-x86', 'qemu-system-arm', 'cpio'], '/var/lib/dpkg/status')

/** @param {string} architecture */
export const userland = (architecture) =>
  withDependencies(
    `userland-${architecture}`,
    architecture,
    ['busybox-static', 'bash', 'curl', 'socat', 'libstdc++6'],
    '/dev/null',
  )

/**
 * `flavour` names a package that depends on the newest kernel of a series.
 * @param {string} flavour
 * @param {string} architecture
 */
export function kernel(flavour, architecture) {
  return unpacked(flavour, (archives) => {
    const [image] = /linux-image-\d+\.\d+\.\S+/.exec(apt('apt-cache', architecture, ['depends', flavour])) ?? []
    if (!image) throw new Error(`apt knows no ${flavour}: the guests need Debian 12's package sources`)
    const before = process.cwd()
    process.chdir(archives)
    apt('apt-get', architecture, ['download', image])
    process.chdir(before)
  })
}
