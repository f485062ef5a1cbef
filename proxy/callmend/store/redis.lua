-- Every operation on the Redis store but the reading of state, each of them atomic.
-- ARGV holds the format, the operation's name, its arguments as JSON, and then any values that are not text.
--
-- callmend:format                    the format's version
-- callmend:state:KEY                 a value, which expires
-- callmend:approvals                 set: the KEYs that start with "approval:"
-- callmend:takes:KEY                 sorted set: when each place was taken, in milliseconds
-- callmend:seq                       the last position given to an entry
-- callmend:entries                   hash: id -> "SEQ STAGE SCHEMA_ID BODY"
-- callmend:index                     sorted set by position: the JSON of what filters compare
-- callmend:schemas                   hash: id -> schema
-- callmend:schemas:used              sorted set: id, by the last position that uses it
-- callmend:totals:STEP:START:FACET   hash: "DETAIL<tab>NAME" -> amount, which expires

local call = redis.call
local STATE, TAKES, APPROVALS = 'callmend:state:', 'callmend:takes:', 'callmend:approvals'
local SEQ, ENTRIES, INDEX = 'callmend:seq', 'callmend:entries', 'callmend:index'
local SCHEMAS, USED, TOTALS = 'callmend:schemas', 'callmend:schemas:used', 'callmend:totals:'

local format = call('GET', 'callmend:format')
if format and format ~= ARGV[1] then
  return redis.error_reply('FORMAT ' .. string.sub(format, 1, 20))
end

local operations = {}

local function whole(number)
  return string.format('%d', number)
end

-- The value at a place in ARGV. Place 0 stands for no value.
local function value(place)
  return place > 0 and ARGV[place]
end

local function set(key, new, milliseconds)
  local kept = new and milliseconds > 0
  if kept then
    call('SET', STATE .. key, new, 'PX', whole(milliseconds))
  else
    call('DEL', STATE .. key)
  end
  if string.sub(key, 1, 9) == 'approval:' then
    call(kept and 'SADD' or 'SREM', APPROVALS, key)
  end
end

-- Returns whether the entry is new.
local function save(id, stage, header, schema_id, body)
  local held = call('HGET', ENTRIES, id)
  if held then
    local held_seq, held_stage = string.match(held, '^(%d+) (%d+)')
    if tonumber(held_stage) > stage then return false end
    call('ZREMRANGEBYSCORE', INDEX, held_seq, held_seq)
  end
  local seq = whole(call('INCR', SEQ))
  call('HSET', ENTRIES, id, seq .. ' ' .. stage .. ' ' .. schema_id .. ' ' .. body)
  call('ZADD', INDEX, seq, header)
  return not held
end

local function add(bucket, fields, batch)
  for field, amount in pairs(fields) do
    if call('HEXISTS', bucket, field) == 0 and call('HLEN', bucket) >= batch.max_rows then
      field = string.match(field, '^[^\t]*\t') .. batch.other
    end
    call('HINCRBY', bucket, field, whole(amount))
  end
end

local function append(batch)
  local minutes = {}
  for _, item in ipairs(batch.items) do
    local id, minute, facts, entry = unpack(item)
    local new
    if entry then
      new = save(id, unpack(entry))
    else
      new = call('SET', STATE .. 'tally:' .. id, '', 'NX', 'EX', 3600)
    end
    for _, fact in ipairs(new and facts or {}) do
      local facet, field = fact[1], fact[3] .. '\t' .. fact[2]
      minutes[minute] = minutes[minute] or {}
      minutes[minute][facet] = minutes[minute][facet] or {}
      minutes[minute][facet][field] = (minutes[minute][facet][field] or 0) + fact[4]
    end
  end
  for id, schema in pairs(batch.schemas) do
    call('HSETNX', SCHEMAS, id, schema)
    call('ZADD', USED, call('GET', SEQ) or 0, id)
  end
  for minute, facets in pairs(minutes) do
    for facet, fields in pairs(facets) do
      for step, lifetime in pairs(batch.lifetimes) do
        local start = minute - minute % step
        local bucket = TOTALS .. step .. ':' .. whole(start) .. ':' .. facet
        add(bucket, fields, batch)
        call('EXPIREAT', bucket, whole(start + lifetime))
      end
    end
  end
end

-- Returns 0, or the number of the first step that cannot be done. A script has no rollback, so all checks come first.
function operations.commit(swaps, takes, batch)
  local time = call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local holds, used = {}, {}
  for number, swap in ipairs(swaps) do
    local key, old, new = unpack(swap)
    if holds[key] == nil then holds[key] = call('GET', STATE .. key) end
    if holds[key] ~= value(old) then return number end
    holds[key] = value(new)
  end
  for number, take in ipairs(takes) do
    local key, count, window = unpack(take)
    used[key] = (used[key] or 0) + 1
    if used[key] + call('ZCOUNT', TAKES .. key, '(' .. whole(now - window), '+inf') > count then
      return #swaps + number
    end
  end
  operations.mark()
  for _, swap in ipairs(swaps) do
    set(swap[1], value(swap[3]), swap[4])
  end
  for _, take in ipairs(takes) do
    local key, _, window, token = unpack(take)
    call('ZREMRANGEBYSCORE', TAKES .. key, '-inf', whole(now - window))
    call('ZADD', TAKES .. key, whole(now), token)
    call('PEXPIRE', TAKES .. key, whole(window))
  end
  append(batch)
  return 0
end

-- Comes before any other write: a Redis that is full or read-only refuses a script only at its first.
function operations.mark()
  call('SET', 'callmend:format', ARGV[1])
end

function operations.put(key, milliseconds)
  operations.mark()
  set(key, ARGV[4], milliseconds)
end

function operations.approvals()
  local found = {}
  for _, key in ipairs(call('SMEMBERS', APPROVALS)) do
    local held = call('GET', STATE .. key)
    if held then found[#found + 1] = {key, held} else call('SREM', APPROVALS, key) end
  end
  return found
end

function operations.head()
  return tonumber(call('GET', SEQ) or 0)
end

function operations.entry(id)
  local held = call('HGET', ENTRIES, id)
  if not held then return false end
  local seq, schema_id, body = string.match(held, '^(%d+) %d+ (%x*) ()')
  return {tonumber(seq), string.sub(held, body), call('HGET', SCHEMAS, schema_id)}
end

local function written_at(header)
  return tonumber(string.match(header, '^{"at":([^,]+)'))
end

local function matches(header, needles, since)
  for _, needle in ipairs(needles) do
    if not string.find(header, needle, 1, true) then return false end
  end
  return since == 0 or written_at(header) >= since
end

-- Looks at `stretch` entries at most, so that other clients do not wait. Returns where it stopped (0 at the end),
-- how many matched, and the first `limit` of those.
function operations.search(needles, since, from, to, backwards, stretch, limit)
  local command = backwards and 'ZREVRANGEBYSCORE' or 'ZRANGEBYSCORE'
  local headers = call(command, INDEX, '(' .. whole(from), '(' .. whole(to), 'LIMIT', 0, stretch)
  local count, found = 0, {}
  for _, header in ipairs(headers) do
    if matches(header, needles, since) then
      count = count + 1
      if count <= limit then found[count] = operations.entry(cjson.decode(header).id) end
    end
  end
  return {#headers == stretch and tonumber(call('ZSCORE', INDEX, headers[stretch])) or 0, count, found}
end

function operations.buckets(names)
  for place, name in ipairs(names) do
    names[place] = call('HGETALL', TOTALS .. name)
  end
  return names
end

-- Returns how much it removed, from `stretch` entries and as many schemas at most.
function operations.prune(oldest, most, stretch)
  local surplus, removed = call('ZCARD', INDEX) - most, 0
  for place, header in ipairs(call('ZRANGE', INDEX, 0, stretch - 1)) do
    if place <= surplus or written_at(header) < oldest then
      call('HDEL', ENTRIES, cjson.decode(header).id)
      removed = removed + call('ZREM', INDEX, header)
    end
  end
  local first = call('ZRANGE', INDEX, 0, 0, 'WITHSCORES')[2]
  for _, id in ipairs(call('ZRANGEBYSCORE', USED, '-inf', '(' .. (first or 'inf'), 'LIMIT', 0, stretch)) do
    call('HDEL', SCHEMAS, id)
    removed = removed + call('ZREM', USED, id)
  end
  return removed
end

return operations[ARGV[2]](unpack(cjson.decode(ARGV[3])))
