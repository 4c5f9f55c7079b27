// What the tests and the demo need first on a fresh checkout.
import { spawnSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const root = fileURLToPath(new URL('..', import.meta.url))

/**
 * Runs one step in the open, and ends this process if it fails.
 * @param {string} program
 * @param {string[]} words
 */
export function step(program, ...words) {
  const { status, error } = spawnSync(program, words, { cwd: root, stdio: ['ignore', 'inherit', 'inherit'] })
  if (error) console.error(`Cannot run ${program}: ${error.message}`)
  if (status !== 0) process.exit(status ?? 1)
}

export function installPackages() {
  if (!existsSync(join(root, 'node_modules'))) step('npm', 'ci', '--no-audit', '--no-fund')
}

export function build() {
  step(process.execPath, 'scripts/build.mjs', '--debug')
}
