// Builds the addon and the executable for this machine into native/. With --debug the build is quick, not fast.
import { execFileSync } from 'node:child_process'
import { copyFileSync, mkdirSync, renameSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'

const root = fileURLToPath(new URL('..', import.meta.url))
const profile = process.argv.includes('--debug') ? 'debug' : 'release'
execFileSync('cargo', ['build', '--locked', ...(profile === 'release' ? ['--release'] : [])], {
  cwd: root,
  stdio: 'inherit',
})

const built = resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', profile)
const library = process.platform === 'darwin' ? 'libcordon_addon.dylib' : 'libcordon_addon.so'
mkdirSync(join(root, 'native'), { recursive: true })
for (const [from, to] of Object.entries({ cordon: 'cordon', [library]: 'cordon.node' })) {
  // Renamed into place, because the old file may be running.
  copyFileSync(join(built, from), join(root, 'native', `${to}.new`))
  renameSync(join(root, 'native', `${to}.new`), join(root, 'native', to))
}
