// A path by which programs import srt.
module.exports = require('../../lib/schemas.js')
