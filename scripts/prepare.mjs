// npm runs this both in a checkout, where building is left to `npm run build`, and in the clone that it makes for
// `npm install git+…`, which has no other chance to build.
import { existsSync, realpathSync } from 'node:fs'
import { join } from 'node:path'
import { hostPlatform, root } from './platforms.mjs'

const project = process.env.npm_config_local_prefix ?? process.env.INIT_CWD ?? root
const isDependency = realpathSync(project) !== realpathSync(root)

if (isDependency && hostPlatform && !existsSync(join(root, 'native', 'cordon.node'))) await import('./build.mjs')
