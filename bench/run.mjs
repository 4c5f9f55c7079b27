// `npm run bench [-- NAME…] [--no-build]`: measures each contender in turn, and prints medians and ratios.
import { execFileSync } from 'node:child_process'
import { rmSync } from 'node:fs'
import { cpus, release } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { MEASURES } from './measures.mjs'
import { prepare, root } from './set-up.mjs'

const { values: flags, positionals: wanted } = parseArgs({
  allowPositionals: true,
  options: { 'no-build': { type: 'boolean' } },
})
if (!flags['no-build']) execFileSync(process.execPath, [join(root, 'scripts/build.mjs')], { stdio: 'inherit' })

const bench = await prepare()
const figure = (/** @type {number} */ value) => value.toLocaleString('en', { maximumSignificantDigits: 3 })
console.log(`${cpus().length} × ${cpus()[0].model}, Linux ${release()}\n`)
try {
  for (const [name, { title, unit, isRate, take }] of Object.entries(MEASURES)) {
    if (wanted.length > 0 && !wanted.includes(name)) continue
    const results = await take(bench)
    const [[reference, base]] = Object.entries(results)
    console.log(`${title} (${name})`)
    for (const [contender, value] of Object.entries(results)) {
      const against = ['srt', reference].filter(
        (other, at, all) => other in results && other !== contender && all.indexOf(other) === at,
      )
      const ratios = against.map((other) =>
        other === 'srt'
          ? `${figure(isRate ? value / results.srt : results.srt / value)}× better than srt`
          : `${figure(value / base)}× ${other}`,
      )
      console.log(`  ${contender.padEnd(30)}${figure(value).padStart(8)} ${unit.padEnd(7)}${ratios.join(', ')}`)
    }
  }
} finally {
  bench.origin.kill()
  rmSync(bench.folder, { recursive: true, force: true })
}
