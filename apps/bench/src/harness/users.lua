-- For wrk: each request comes from one of so many users, at random.
local users

function init(args)
  users = tonumber(args[1])
  math.randomseed(tonumber(args[2]))
end

function request()
  return wrk.format(nil, nil, { ['x-user'] = 'user-' .. math.random(users) })
end
