'use strict'
// The lines that drive dash or BusyBox's ash, for an image that has no bash. shell-dialects.js explains them.

const { basename } = require('node:path')
const { REPORT, RESTORE_STATUS, TRAPS } = require('./shell-dialects.js')

/** How `set` and `alias` print a name and its value. */
const DEFINITION = /^([^\s=']+)=((?:'[^']*'|"'+")*)$/gm

/** @type {import('./shell-dialects.js').Dialect} */
const POSIX = {
  // These shells can name no descriptor above 9.
  args: ['-c', 'exec "$0" -i 9<&0 <&3 3<&-'],
  setUp: [
    'exec >/dev/null 2>&1; PS1= PS2=; unset HISTFILE',
    'builtin() { command "$@"; }',
    TRAPS,
    RESTORE_STATUS,
    `__cordon_report() { set +e; ${REPORT}; }`,
    String.raw`__cordon_state() {
      set; printf '\0'; export -p; printf '\0'; alias
      printf '\0options\n'; set +o; printf '\0umask\numask '; umask; printf '\0'
    } >&0`,
  ].join('\n'),
  assign: ['__cordon_text=$(\\builtin printf %b ', ')'],
  terminal: '9',
  run: '{ \\__cordon_restore && :; \\command eval "$__cordon_text" <&9 >&9 2>&9 9<&-; __cordon_status=$?; }',
  // On a plain SIGINT these jump out of their signal handler, which can leave a lock of the C library held.
  needsTrapToStop: true,
  ownVariables: /^(_|EPOCH(REALTIME|SECONDS)|FUNCNAME|LINENO|PPID|PWD|RANDOM)$/,
  // Neither shell can list its functions, so those are not carried over.
  splitState([variables = '', exports = '', aliases = '', ...others]) {
    const definitions = (/** @type {string} */ text) => [...text.matchAll(DEFINITION)]
    const exported = new Set(definitions(exports.replaceAll(/^export /gm, '')).map(([, name]) => name))
    return [
      ...definitions(variables).map(([code, name]) => `$${name}\n${exported.has(name) ? 'export ' : ''}${code}`),
      ...definitions(aliases).map(([code, name]) => `alias ${name}\nalias ${code}`),
      ...others,
    ]
  },
}

/** @param {string} program a shell's name or path */
function dialectOf(program) {
  return ['sh', 'ash', 'dash'].includes(basename(program)) ? POSIX : undefined
}

module.exports = { dialectOf }
