// The cross toolchain: Rust with the other platforms' standard libraries, and Zig as C compiler and linker.
// It installs itself on first use, with micromamba and pip.
import { execFileSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { delimiter, join, resolve } from 'node:path'
import { PLATFORMS, root } from './platforms.mjs'

const RUST = '1.94.0'
const PYTHON_PACKAGES = ['ziglang==0.17.1', 'cargo-zigbuild==0.24.1']

export const toolchainFolder = resolve(process.env.CORDON_TOOLCHAIN || join(root, 'target', 'toolchain'))
const [rust, python] = [join(toolchainFolder, 'tc'), join(toolchainFolder, 'py')]

/** Apart from the host's builds, which another compiler makes. */
export const crossFolder = resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', 'cross')

/**
 * @param {string} program
 * @param {string[]} words
 */
function run(program, words, env = process.env) {
  try {
    execFileSync(program, words, { cwd: root, env, stdio: 'inherit' })
  } catch (error) {
    const { code } = /** @type {NodeJS.ErrnoException} */ (error)
    if (code === 'ENOENT') throw new Error(`cross-building needs ${program}, which is not on the PATH`)
    throw error
  }
}

function install() {
  const triples = PLATFORMS.map(({ triple }) => triple)
  if (!triples.every((triple) => existsSync(join(rust, 'lib', 'rustlib', triple)))) {
    const packages = ['rust', ...triples.map((triple) => `rust-std-${triple}`)].map((name) => `${name}=${RUST}`)
    run('micromamba', ['create', '--quiet', '--yes', '--prefix', rust, '--channel', 'conda-forge', ...packages])
  }
  if (!existsSync(join(python, 'bin', 'cargo-zigbuild'))) {
    run('python3', ['-m', 'venv', python])
    run(join(python, 'bin', 'pip'), ['install', '--quiet', ...PYTHON_PACKAGES])
  }
}

/**
 * Runs one of cargo-zigbuild's commands, such as `zigbuild` or `check`, on the workspace.
 * @param {string} command
 * @param {string[]} words
 */
export function crossCargo(command, words) {
  install()
  const PATH = [join(rust, 'bin'), join(python, 'bin'), process.env.PATH].join(delimiter)
  const env = { ...process.env, PATH, MACOSX_DEPLOYMENT_TARGET: '11.0', CARGO_INCREMENTAL: '0' }
  run(join(python, 'bin', 'cargo-zigbuild'), [command, '--locked', '--target-dir', crossFolder, ...words], env)
}
