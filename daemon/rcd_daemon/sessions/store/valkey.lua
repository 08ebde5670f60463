-- The server's half of the Valkey store. Each call is one atomic step and one round trip.
-- KEYS[1] opens every key's name, ARGV[1] is the call, and ARGV[2] its arguments as MessagePack.
-- Versions and turn numbers are strings, since Lua would round them. Maps with keys that are not
-- fixed travel as lists of pairs. valkey.py describes the keys.

local base, call, args = KEYS[1], ARGV[1], cmsgpack.unpack(ARGV[2])
local NOTES, EXPIRIES, RANKS = base .. 'notes', base .. 'expiries', base .. 'ranks'
local USED, SIZES, PERIODS = base .. 'used', base .. 'sizes', base .. 'periods'
local ABSENT, TOTAL = '0', ''
local ENTRY_BYTES = 100 -- that the server needs beyond a value's own
local NOTE_BYTES = 250 -- likewise, since a note is in three keys
local SWEPT = 16 -- of each kind in one commit, which must stay short
local TRIMMED = 256 -- notes that one commit may drop for room

local now, run = args.now, redis.call

local function session_keys(name)
  return base .. 'session:' .. name, base .. 'turns:' .. name
end

local function grow(key, field, bytes)
  return run('HINCRBY', key, field, bytes)
end

local function size_of(key, field, overhead)
  local size = run('HSTRLEN', key, field)
  return size > 0 and size + overhead or 0
end

-- Eras

-- A restart or a failover gives the server a new replication id, and may have undone commits.
-- The era is kept with the notes, so it ends too if they are flushed or evicted.
local function current_era()
  local info = run('INFO', 'replication')
  if not info:find('role:master', 1, true) then
    error(redis.error_reply('READONLY the server is a replica'))
  end
  local id = info:match('master_replid:(%x+)')
  local era, earlier_id, lost = unpack(run('HMGET', NOTES, 'era', 'id', 'lost'))
  local was_emptied = args.seen ~= ABSENT and args.seen ~= era and not lost
  if id ~= earlier_id or was_emptied then
    local time = run('TIME')
    era, lost = time[1] .. string.format('%06d', time[2]), (earlier_id or was_emptied) and now
    run('HSET', NOTES, 'era', era, 'id', id)
    if lost then run('HSET', NOTES, 'lost', lost) end
  end
  return era, tonumber(lost or 0)
end

-- Notes

local function note(key)
  local data = run('HGET', NOTES, ':' .. key)
  return data and struct.unpack('>d', data) > now and data:sub(9)
end

local function changed_notes()
  local changed = {}
  for _, known in ipairs(args.known_notes) do
    local value = note(known[1])
    if (value and redis.sha1hex(value) or '') ~= known[2] then
      changed[#changed + 1] = { known[1], value }
    end
  end
  return changed
end

local function drop_note(key)
  local size = size_of(NOTES, ':' .. key, NOTE_BYTES)
  run('HDEL', NOTES, ':' .. key)
  run('ZREM', EXPIRIES, key)
  run('ZREM', RANKS, key)
  if size > 0 then grow(NOTES, 'bytes', -size) end
end

local function put_notes()
  local growth = 0
  for _, new in ipairs(args.notes) do
    local key, value, expires, rank = unpack(new)
    growth = growth + #value + 8 + NOTE_BYTES - size_of(NOTES, ':' .. key, NOTE_BYTES)
    run('HSET', NOTES, ':' .. key, struct.pack('>d', expires) .. value)
    run('ZADD', EXPIRIES, expires, key)
    run('ZADD', RANKS, rank, key)
  end
  return grow(NOTES, 'bytes', growth)
end

-- Sessions

local function find(name)
  local version, era, used = unpack(run('HMGET', session_keys(name), 'version', 'era', 'used'))
  if version and tonumber(used) >= args.oldest then return version, era, tonumber(used) end
  return ABSENT
end

local function drop_session(name)
  local existed, size = run('EXISTS', (session_keys(name))), run('HGET', SIZES, ':' .. name)
  run('UNLINK', session_keys(name))
  run('ZREM', USED, name)
  run('HDEL', SIZES, ':' .. name)
  if size then grow(SIZES, TOTAL, 0 - size) end
  return existed
end

local function snapshot(era, lost)
  local rows, turns = session_keys(args.session)
  local version, its_era = find(args.session)
  local found = { version = version, era = era, notes = changed_notes(), rows = {}, turns = {} }
  if version == ABSENT then
    found.lost = lost >= args.oldest and lost or 0
  else
    found.lost = its_era ~= era and math.max(lost, now) or 0
  end
  if version ~= ABSENT and version ~= args.known_version then
    local known = {}
    for _, row in ipairs(args.known_rows) do known[':' .. row] = true end
    for _, field in ipairs(run('HKEYS', rows)) do
      if field:sub(1, 1) == ':' and not known[field] then
        found.rows[#found.rows + 1] = { field:sub(2), run('HGET', rows, field) }
      end
    end
    found.turns = run('ZRANGE', turns, -args.latest_turns, -1)
  end
  return found
end

local function put_rows(key)
  local growth = 0
  for _, row in ipairs(args.dropped_rows) do
    growth = growth - size_of(key, ':' .. row, ENTRY_BYTES)
    run('HDEL', key, ':' .. row)
  end
  for _, row in ipairs(args.rows) do
    growth = growth + #row[2] + ENTRY_BYTES - size_of(key, ':' .. row[1], ENTRY_BYTES)
    run('HSET', key, ':' .. row[1], row[2])
  end
  return growth
end

local function put_turns(key)
  local growth = 0
  local function drop(turns)
    for _, turn in ipairs(turns) do
      growth = growth - #turn - ENTRY_BYTES
      run('ZREM', key, turn)
    end
  end
  if args.clears_turns then drop(run('ZRANGE', key, 0, -1)) end
  for _, turn in ipairs(args.turns) do
    drop(run('ZRANGE', key, turn[1], turn[1], 'BYSCORE'))
    run('ZADD', key, turn[1], turn[1] .. ' ' .. turn[2])
    growth = growth + #turn[1] + 1 + #turn[2] + ENTRY_BYTES
  end
  drop(run('ZRANGE', key, 0, -args.turns_kept - 1))
  return growth
end

local function put_session(era, used)
  local name = args.session
  local rows, turns = session_keys(name)
  if not used then drop_session(name) end -- it may have expired
  used = math.max(used or args.used, args.is_use and args.used or 0)
  run('HSET', rows, 'version', args.version, 'era', era, 'used', used)
  run('ZADD', USED, used, name)
  local growth = put_rows(rows) + put_turns(turns)
  grow(SIZES, ':' .. name, growth)
  grow(SIZES, TOTAL, growth)
  -- So that the text goes even if no daemon ever comes again.
  local seconds = math.ceil(math.min(used - args.oldest, 2 ^ 31))
  run('EXPIRE', rows, seconds)
  run('EXPIRE', turns, seconds)
end

-- Tallies

local function add_tallies()
  for _, tally in ipairs(args.tallies) do
    local name, period, opening, counts = unpack(tally)
    local key = base .. name
    local before = run('HLEN', key)
    for _, count in ipairs(counts) do
      -- An overflow must not stop the commit midway.
      redis.pcall('HINCRBY', key, opening .. count[1], count[2])
    end
    local added = run('HLEN', key) - before
    if added > 0 then
      run('ZADD', PERIODS, period, name)
      grow(SIZES, 'sums', added)
    end
  end
end

-- Bounds

local function sweep(note_bytes)
  local function first(key, last_score)
    return run('ZRANGE', key, '-inf', last_score, 'BYSCORE', 'LIMIT', 0, SWEPT)
  end
  local function figure(key, field) return tonumber(run('HGET', key, field) or 0) end
  local function drop_period(name)
    grow(SIZES, 'sums', 0 - run('HLEN', base .. name))
    run('UNLINK', base .. name)
    run('ZREM', PERIODS, name)
  end
  for _, key in ipairs(first(EXPIRIES, now)) do drop_note(key) end
  for _, name in ipairs(first(USED, '(' .. args.oldest)) do drop_session(name) end
  for _, name in ipairs(first(PERIODS, '(' .. args.oldest_period)) do drop_period(name) end

  local function tally_bytes() return figure(SIZES, 'sums') * ENTRY_BYTES end
  local function is_too_large()
    return figure(SIZES, TOTAL) + note_bytes + tally_bytes() > args.most_bytes
  end
  for _ = 1, TRIMMED do
    local key = note_bytes > args.share and is_too_large() and run('ZRANGE', RANKS, 0, 0)[1]
    if not key then break end
    drop_note(key)
    note_bytes = figure(NOTES, 'bytes')
  end
  for _ = 1, SWEPT do
    local name = tally_bytes() > args.share and is_too_large() and run('ZRANGE', PERIODS, 0, 0)[1]
    if not name then break end
    drop_period(name)
  end
  local function is_over() return run('ZCARD', USED) > args.most_sessions or is_too_large() end
  for _, name in ipairs(is_over() and first(USED, '+inf') or {}) do
    if name ~= args.session and is_over() then drop_session(name) end
  end
end

-- Calls

local calls = {}

function calls.read() return snapshot(current_era()) end

function calls.commit()
  local era, lost = current_era()
  local version, _, used = find(args.session)
  if era ~= args.known_era or version ~= args.known_version or #changed_notes() > 0 then
    return snapshot(era, lost)
  end
  -- A full server refuses a script only at its first write, and only if that could take memory.
  grow(NOTES, 'bytes', 0)
  if args.session ~= '' then put_session(era, used) end
  add_tallies()
  sweep(put_notes())
  return true
end

function calls.turns()
  if find(args.session) == ABSENT then return {} end
  return run('ZRANGE', select(2, session_keys(args.session)), unpack(args.range))
end

function calls.forget()
  local existed = drop_session(args.session)
  for _, key in ipairs(args.notes) do drop_note(key) end
  return existed > 0
end

return cmsgpack.pack(calls[call]())
