// Builds the addon and the executable for this machine into native/. With --debug the build is quick, not fast.
import { execFileSync } from 'node:child_process'
import { rmSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { embed, QUALITY } from './embed.mjs'
import { collectBinaries, hostPlatform, root } from './platforms.mjs'

const profile = process.argv.includes('--debug') ? 'debug' : 'release'
execFileSync('cargo', ['build', '--locked', ...(profile === 'release' ? ['--release'] : [])], {
  cwd: root,
  stdio: 'inherit',
})

const native = join(root, 'native')
rmSync(join(native, 'embedded.json'), { force: true })
collectBinaries(resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', profile), process.platform, native)
if (profile === 'release') embed(native, hostPlatform?.name, QUALITY.fair)
