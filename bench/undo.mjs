// The rows that show whether undo follows the size of the change, and not that of the tree.
import { join } from 'node:path'
import { makeRepository } from './set-up.mjs'
import { hosts } from './turns.mjs'

/** @type {Record<string, import('./turns.mjs').Measure>} */
export const UNDO = {
  undo: {
    title: 'A checkpoint, an edit of one file, and its undo',
    unit: 'ms',
    take(bench) {
      const among = (/** @type {number} */ files) => ({
        cwd: makeRepository(join(bench.folder, `undo${files}`), files),
      })
      const config = { filesystem: { allowWrite: ['.'] }, changes: { track: true } }
      const job = { job: 'undo', command: 'echo more >> package0/module0/part0/file0.js', times: 30, config }
      return hosts(bench, 3, job, { '2,000 files': among(2000), '200,000 files': among(200_000) })
    },
  },
  links: {
    title: 'Growth with the hard links to one file that are made and undone',
    unit: 'ms',
    take(bench) {
      const cwd = makeRepository(join(bench.folder, 'linking'), 1)
      const links = (/** @type {number} */ count) => ({
        command: `mkdir links && perl -e 'link "package0/.env", "links/$_" or die $! for 1 .. ${count}'`,
      })
      const config = { filesystem: { allowWrite: ['.'] }, changes: { track: true } }
      return hosts(
        bench,
        3,
        { job: 'undo', cwd, config },
        { '1,000 links': links(1000), '10,000 links': links(10_000) },
      )
    },
  },
}
