// Cross-builds the platform packages' binaries into npm/, on x64 Linux, and checks what each needs of its system.
//   node scripts/prebuild.mjs [--debug] [PLATFORM...]
import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { faultOf } from '../lib/native.js'
import { collectBinaries, PLATFORMS, root } from './platforms.mjs'
import { crossCargo, crossFolder } from './toolchain.mjs'

/** @typedef {{ libraries: string[], glibc?: number, isSigned?: boolean }} Needs */

const GLIBC_FLOOR = 17
const SYSTEM_LIBRARIES = {
  linux: /^(lib(c|m|dl|pthread|rt|util)|ld-linux-[\w-]+)\.so\.\d$/,
  darwin: /^\/usr\/lib\/lib(System\.B|iconv\.2|charset\.1)\.dylib$/,
}
const MACH_O_LOAD_LIBRARY = [0xc, 0x80000018]
const MACH_O_SIGNATURE = 0x1d

const { values: options, positionals } = parseArgs({ options: { debug: { type: 'boolean' } }, allowPositionals: true })
const names = PLATFORMS.map(({ name }) => name)
const unknown = positionals.find((name) => !names.includes(name))
if (unknown) throw new Error(`${unknown} is not one of ${names.join(', ')}`)

for (const platform of PLATFORMS.filter(({ name }) => positionals.length === 0 || positionals.includes(name))) {
  const { name, os, triple } = platform
  const target = os === 'linux' ? `${triple}.2.${GLIBC_FLOOR}` : triple
  crossCargo('zigbuild', ['--target', target, ...(options.debug ? [] : ['--release'])])
  const folder = join(root, 'npm', name)
  collectBinaries(join(crossFolder, triple, options.debug ? 'debug' : 'release'), os, folder)
  for (const file of ['cordon', 'cordon.node']) console.log(`${name}/${file}: ${check(join(folder, file), platform)}`)
}

/**
 * @param {string} file
 * @param {import('./platforms.mjs').Platform} platform
 */
function check(file, { os, cpu }) {
  const { libraries, glibc = 0, isSigned } = os === 'linux' ? readElf(file) : readMachO(file)
  const foreign = libraries.filter((library) => !SYSTEM_LIBRARIES[os].test(library))
  const fault =
    faultOf(file, os, cpu) ||
    (libraries.length === 0 && "is not linked to the system's C library") ||
    (foreign.length > 0 && `needs ${foreign.join(', ')}`) ||
    (glibc > GLIBC_FLOOR && `needs glibc 2.${glibc}`) ||
    (os === 'darwin' && cpu === 'arm64' && !isSigned && 'has no signature, and macOS would kill it')
  if (fault) throw new Error(`${file} ${fault}`)
  return [cpu, ...(glibc ? [`glibc 2.${glibc}`] : []), ...libraries].join(', ')
}

/**
 * @param {string} file
 * @returns {Needs}
 */
function readElf(file) {
  const env = { ...process.env, LC_ALL: 'C' }
  const text = execFileSync('readelf', ['--dynamic', '--version-info', '--wide', file], { encoding: 'utf8', env })
  const all = (/** @type {RegExp} */ pattern) => [...text.matchAll(pattern)].map((match) => match[1])
  return { libraries: all(/\(NEEDED\).*\[(.+)\]/g), glibc: Math.max(...all(/GLIBC_2\.(\d+)/g).map(Number)) }
}

/** @param {string} file */
function readMachO(file) {
  const bytes = readFileSync(file)
  /** @type {Needs} */
  const found = { libraries: [], isSigned: false }
  for (let left = bytes.readUInt32LE(16), at = 32; left > 0; left--, at += bytes.readUInt32LE(at + 4)) {
    const kind = bytes.readUInt32LE(at)
    if (kind === MACH_O_SIGNATURE) found.isSigned = true
    if (!MACH_O_LOAD_LIBRARY.includes(kind)) continue
    const name = at + bytes.readUInt32LE(at + 8)
    found.libraries.push(bytes.toString('utf8', name, bytes.indexOf(0, name)))
  }
  return found
}
