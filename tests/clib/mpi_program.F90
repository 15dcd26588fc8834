! An MPI program that knows nothing of wiresum. -DBINDING chooses mpif.h (77), mpi (90) or mpi_f08.
program sums
#if BINDING == 2008
   use mpi_f08
#elif BINDING == 90
   use mpi
#endif
   implicit none
#if BINDING == 77
   include 'mpif.h'
#endif
#if BINDING == 2008
   type(MPI_Request) :: requests(2)
   type(MPI_Comm) :: reversed
#else
   integer :: requests(2), reversed
#endif
   integer, parameter :: n = 3000
   integer :: rank, ranks, total, error, i, indices(n)
   integer, asynchronous :: whole(n)
   integer, allocatable :: gathered(:)
   real, asynchronous :: single(n)
   double precision :: double(n), largest(n)
   complex :: pairs(n), pair_sums(n)

   call MPI_Init(error)
   call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
   call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
   call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, error)
   total = ranks*(ranks - 1)/2
   indices = [(i, i=1, n)]

   whole = indices + rank
   call MPI_Allreduce(MPI_IN_PLACE, whole, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
   if (error /= MPI_SUCCESS .or. any(whole /= ranks*indices + total)) error stop 'allreduce'

   pairs = cmplx(indices, rank)
   call MPI_Allreduce(pairs, pair_sums, n, MPI_COMPLEX, MPI_SUM, reversed, error)
   if (any(pair_sums /= cmplx(ranks*indices, total))) error stop 'complex allreduce'

   double = indices + 0.5d0*rank
   call MPI_Reduce(double, largest, n, MPI_DOUBLE_PRECISION, MPI_MAX, 1, MPI_COMM_WORLD, error)
   if (rank == 1 .and. any(largest /= indices + 0.5d0*(ranks - 1))) error stop 'reduce'

   allocate (gathered(n*ranks))
   whole = rank
   call MPI_Allgather(whole, n, MPI_INTEGER, gathered, n, MPI_INTEGER, reversed, error)
   if (any(gathered /= [(ranks - 1 - (i - 1)/n, i=1, n*ranks)])) error stop 'allgather'

   single = 0.25
   single(1) = 2.0**40
   call MPI_Iallreduce(MPI_IN_PLACE, single, n, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, requests(1), error)
   call MPI_Ibcast(whole, n, MPI_INTEGER, 0, reversed, requests(2), error)
   call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
   if (any(single(2:) /= 0.25*ranks)) error stop 'iallreduce'
   if (any(whole /= ranks - 1)) error stop 'ibcast'

   call MPI_Comm_free(reversed, error)
   call MPI_Finalize(error)
   if (rank == 0) print '(a)', 'passed'
end program
