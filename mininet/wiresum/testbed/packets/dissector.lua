-- What follows knows no offset: the tables above hold them all. It uses no bitwise operator, so it
-- runs on Lua 5.2 as on later versions.

local SHOWN_LANES = 3

local function range_of(buffer, field) return buffer(field.at, field.bytes) end

local function has_bit(number, bit) return math.floor(number / 2 ^ bit) % 2 == 1 end

-- For a field of at most 64 bits. One of over 32 becomes a UInt64.
local function value_of(buffer, field)
    local range = range_of(buffer, field)
    if field.bits > 32 then return range:uint64() end
    return range:bitfield(8 * field.bytes - field.shift - field.bits, field.bits)
end

local function find(fields, name)
    for _, field in ipairs(fields) do
        if field.name == name then return field end
    end
end

local function declare(protocol, field, names)
    local filter = protocol .. "." .. field.name
    if field.bits > 64 then return ProtoField.bytes(filter, field.name) end
    local is_opaque = field.name:find("check") or field.name:find("crc") or field.name == "tag"
    local radix = (is_opaque or field.name == "flags") and base.HEX or base.DEC
    if field.bytes > 4 then return ProtoField.uint64(filter, field.name, radix) end
    local mask = field.bits % 8 ~= 0 and math.floor((2 ^ field.bits - 1) * 2 ^ field.shift) or nil
    return ProtoField["uint" .. 8 * field.bytes](filter, field.name, radix, names, mask)
end

-- Adds each field to the tree. Returns their items, and the values of those that are numbers.
local function add_fields(tree, buffer, fields, declared)
    local items, values = {}, {}
    for _, field in ipairs(fields) do
        items[field.name] = tree:add(declared[field.name], range_of(buffer, field))
        if field.bits <= 64 then values[field.name] = value_of(buffer, field) end
    end
    return items, values
end

-- The members of a set, in rising order.
local function members_of(range)
    local bytes, members = range:bytes(), {}
    for place = 0, bytes:len() - 1 do
        local byte = bytes:get_index(bytes:len() - 1 - place)
        for bit = 0, byte > 0 and 7 or -1 do
            if has_bit(byte, bit) then members[#members + 1] = 8 * place + bit end
        end
    end
    return members
end

-- For example 0-3,6.
local function runs_of(members)
    local runs, first = {}, nil
    for place, member in ipairs(members) do
        first = first or member
        if members[place + 1] ~= member + 1 then
            runs[#runs + 1] = first == member and member or first .. "-" .. member
            first = nil
        end
    end
    return table.concat(runs, ",")
end

local function route_of(values)
    if values.source_local + values.target_local == 0 then
        return string.format("rank %d>%d", values.source, values.target)
    end
    return string.format("domain %d.%d>%d.%d", values.source, values.source_local, values.target,
                         values.target_local)
end

local wiresum = Proto("wiresum", "wiresum in-network aggregation")
local too_short = ProtoExpert.new("wiresum.too_short", "Shorter than a header",
                                  expert.group.MALFORMED, expert.severity.ERROR)
local declared = {
    rank = ProtoField.uint8("wiresum.rank", "holds the values of"),
    payload = ProtoField.bytes("wiresum.payload", "payload"),
    lane = ProtoField.int32("wiresum.lane", "lane"),
}
local kind_names = {}
for number, kind in ipairs(KINDS) do kind_names[number] = kind.name end
for _, kind in ipairs(KINDS) do
    for _, field in ipairs(kind.fields) do
        local names = field.name == "kind" and kind_names or nil
        declared[field.name] = declared[field.name] or declare("wiresum", field, names)
    end
    for place, flag in ipairs(kind.flags) do
        local name, mask = "flags." .. flag, math.floor(2 ^ (place - 1))
        declared[name] = declared[name] or ProtoField.bool("wiresum." .. name, flag, 8, nil, mask)
    end
end
wiresum.fields = declared
wiresum.experts = {too_short}

local function add_ranks(item, range)
    local members = members_of(range)
    for _, member in ipairs(members) do item:add(declared.rank, range, member) end
    item:set_text("ranks: " .. runs_of(members))
    return runs_of(members)
end

local function add_payload(tree, payload, kind, words)
    local item = tree:add(declared.payload, payload)
    if not kind.has_lanes or payload:len() < 4 * SHOWN_LANES then return end
    local lanes = {}
    for lane = 1, SHOWN_LANES do
        local range = payload:range(4 * (lane - 1), 4)
        item:add(declared.lane, range)
        lanes[lane] = range:int()
    end
    words[#words + 1] = "[" .. table.concat(lanes, " ") .. " ...]"
end

function wiresum.dissector(buffer, info, root)
    info.cols.protocol = "WIRESUM"
    local tree = root:add(wiresum, buffer())
    if buffer:len() < HEADER_BYTES then
        tree:add_proto_expert_info(too_short)
        info.cols.info = "garbage, shorter than a header"
        return
    end
    local kind = KINDS[value_of(buffer, find(GARBAGE.fields, "kind"))] or GARBAGE
    local items, values = add_fields(tree, buffer, kind.fields, declared)
    local words = {"job", values.job, kind.name, tostring(values.sequence), route_of(values)}
    if kind.is_sum then
        local range = range_of(buffer, find(kind.fields, "ranks"))
        words[#words + 1] = "of " .. add_ranks(items.ranks, range)
    elseif kind.name == "segment" then
        words[#words + 1] = ("at %s of %s B"):format(tostring(values.offset), tostring(values.length))
    end
    for place, flag in ipairs(kind.flags) do
        items.flags:add(declared["flags." .. flag], range_of(buffer, find(kind.fields, "flags")))
        if has_bit(values.flags, place - 1) then words[#words + 1] = (flag:gsub("_", "-")) end
    end
    if buffer:len() > HEADER_BYTES then add_payload(tree, buffer(HEADER_BYTES), kind, words) end
    info.cols.info = table.concat(words, " ")
end

local tunnel = Proto("wiresum_tunnel", "wiresum tunnel on a routed network")
local declared_in_tunnel = {}
for _, field in ipairs(DATAGRAM) do
    local names = field.name == "type" and DATAGRAM_TYPES or nil
    declared_in_tunnel[field.name] = declare("wiresum_tunnel", field, names)
end
tunnel.fields = declared_in_tunnel

function tunnel.dissector(buffer, info, root)
    if buffer:len() < DATAGRAM_HEADER_BYTES then return 0 end
    info.cols.protocol = "WIRESUM_TUNNEL"
    local _, values = add_fields(root:add(tunnel, buffer()), buffer, DATAGRAM, declared_in_tunnel)
    info.cols.info = string.format("job %d %s %s from node %d", values.job,
                                   DATAGRAM_TYPES[values.type] or "garbage",
                                   tostring(values.counter), values.sender)
end

local udp_ports = DissectorTable.get("udp.port")
udp_ports:add(SERVICE_PORT, wiresum)
udp_ports:add_for_decode_as(tunnel) -- Tunnels have no port of their own.
