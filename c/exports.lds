{
  global: spillway_*;
  local: *;
};
