{
  global:
    __cuda*; cu*; nccl*; nv*; rehearsal_*;
    extern "C++" { spillway::rehearsal::*; };
  local: *;
};
