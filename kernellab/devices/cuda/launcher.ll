; The launcher: a Python built-in function that runs a list of steps over its arguments, and then launches.
; launcher.py lays out the tables. A step that fails hands the whole call to the fall-back, which explains it.

; A step takes an argument (or `object`, if `argument` is negative), passes it through up to two readers, and tests
; it. A number is then stored in one of the words.
;               argument object reader   reader   kind low  high mask word
%Step = type { i64, ptr, ptr, ptr, ptr, ptr, i64, i64, i64, i64, i64 }
;                steps count arguments key  fall-back geometries launch function attributes after
%Table = type { ptr, i64, i64, i64, ptr, ptr, ptr, ptr, [2 x i64], ptr }

declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)
declare ptr @PyObject_Type(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyErr_Occurred()
declare void @PyErr_Clear()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare double @llvm.fabs.f64(double)
@PyExc_Exception = external global ptr
@_Py_NoneStruct = external global i8

; Replaces an owned object by what a reader makes of it. Null stays null.
define internal ptr @read(ptr %reader, ptr %with, ptr %object) {
  %absent = icmp eq ptr %reader, null
  %failed = icmp eq ptr %object, null
  %skip = or i1 %absent, %failed
  br i1 %skip, label %same, label %apply
same:
  ret ptr %object
apply:
  %result = call ptr %reader(ptr %with, ptr %object, ptr null)
  call void @Py_DecRef(ptr %object)
  ret ptr %result
}

define internal i1 @test(ptr %at, ptr %value, ptr %words) {
  %step = load %Step, ptr %at
  %kind = extractvalue %Step %step, 6
  %low = extractvalue %Step %step, 7
  switch i64 %kind, label %real [ i64 0, label %is
                                  i64 1, label %has_type
                                  i64 2, label %integer ]
is:
  %address = ptrtoint ptr %value to i64
  %same = icmp eq i64 %address, %low
  ret i1 %same
has_type:
  %type = call ptr @PyObject_Type(ptr %value)
  call void @Py_DecRef(ptr %type)
  %type_address = ptrtoint ptr %type to i64
  %same_type = icmp eq i64 %type_address, %low
  ret i1 %same_type
integer:
  %n = call i64 @PyLong_AsLongLong(ptr %value)
  %high = extractvalue %Step %step, 8
  %mask = extractvalue %Step %step, 9
  %above = icmp sge i64 %n, %low
  %below = icmp sle i64 %n, %high
  %stray = and i64 %n, %mask
  %aligned = icmp eq i64 %stray, 0
  %within = and i1 %above, %below
  %fits = and i1 %within, %aligned
  br label %store
real:
  %x = call double @PyFloat_AsDouble(ptr %value)
  %wide = bitcast double %x to i64
  %single = fptrunc double %x to float
  %single_bits = bitcast float %single to i32
  %narrow = zext i32 %single_bits to i64
  %is_double = icmp eq i64 %kind, 3
  %size = call double @llvm.fabs.f64(double %x)
  %small = fcmp ule double %size, 0x47EFFFFFE0000000  ; FLT_MAX
  %infinite = fcmp oeq double %size, 0x7FF0000000000000
  %in_range = or i1 %small, %infinite
  %holds = or i1 %is_double, %in_range
  %bits = select i1 %is_double, i64 %wide, i64 %narrow
  br label %store
store:
  %word = phi i64 [ %n, %integer ], [ %bits, %real ]
  %good = phi i1 [ %fits, %integer ], [ %holds, %real ]
  %place = extractvalue %Step %step, 10
  %word_at = getelementptr i64, ptr %words, i64 %place
  store i64 %word, ptr %word_at
  %error = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %error, null
  %passed = and i1 %good, %clean
  ret i1 %passed
}

define internal i1 @run_step(ptr %at, ptr %arguments, ptr %words) {
entry:
  %step = load %Step, ptr %at
  %position = extractvalue %Step %step, 0
  %constant = extractvalue %Step %step, 1
  %is_argument = icmp sge i64 %position, 0
  br i1 %is_argument, label %argument, label %reading
argument:
  %slot = getelementptr ptr, ptr %arguments, i64 %position
  %given = load ptr, ptr %slot
  br label %reading
reading:
  %object = phi ptr [ %given, %argument ], [ %constant, %entry ]
  call void @Py_IncRef(ptr %object)
  %reader1 = extractvalue %Step %step, 2
  %with1 = extractvalue %Step %step, 3
  %reader2 = extractvalue %Step %step, 4
  %with2 = extractvalue %Step %step, 5
  %between = call ptr @read(ptr %reader1, ptr %with1, ptr %object)
  %value = call ptr @read(ptr %reader2, ptr %with2, ptr %between)
  %failed = icmp eq ptr %value, null
  br i1 %failed, label %no, label %testing
no:
  ret i1 false
testing:
  %passed = call i1 @test(ptr %at, ptr %value, ptr %words)
  call void @Py_DecRef(ptr %value)
  ret i1 %passed
}

; The words: 0 to 6 are a CUlaunchConfig, 7 is for values that nobody wants, then the parameters, then the key that
; the geometry is looked up by. They are on the stack, so threads do not share them.
define ptr @launcher(ptr %self, ptr %arguments, i64 %given, ptr %keywords) {
entry:
  %bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %at = call ptr @PyBytes_AsString(ptr %bytes)
  %table = load %Table, ptr %at
  %steps = extractvalue %Table %table, 0
  %count = extractvalue %Table %table, 1
  %wanted = extractvalue %Table %table, 2
  %key_words = extractvalue %Table %table, 3
  %key_start = add i64 %wanted, 8
  %total = add i64 %key_start, %key_words
  %words = alloca i64, i64 %total
  %pointers = alloca ptr, i64 %key_start
  %right_count = icmp eq i64 %given, %wanted
  %by_position = icmp eq ptr %keywords, null
  %plain = and i1 %right_count, %by_position
  br i1 %plain, label %checking, label %fall_back
checking:
  %index = phi i64 [ 0, %entry ], [ %next, %checked ]
  %step = getelementptr %Step, ptr %steps, i64 %index
  %passed = call i1 @run_step(ptr %step, ptr %arguments, ptr %words)
  br i1 %passed, label %checked, label %declined
checked:
  %next = add i64 %index, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %checking, label %look_up
look_up:
  %key_at = getelementptr i64, ptr %words, i64 %key_start
  %key_size = mul i64 %key_words, 8
  %key = call ptr @PyBytes_FromStringAndSize(ptr %key_at, i64 %key_size)
  %no_key = icmp eq ptr %key, null
  br i1 %no_key, label %declined, label %find
find:
  %geometries = extractvalue %Table %table, 5
  %found = call ptr @PyDict_GetItem(ptr %geometries, ptr %key)
  call void @Py_DecRef(ptr %key)
  %unknown = icmp eq ptr %found, null
  br i1 %unknown, label %fall_back, label %configure
configure:
  %geometry_at = call ptr @PyBytes_AsString(ptr %found)
  %geometry = load [4 x i64], ptr %geometry_at
  store [4 x i64] %geometry, ptr %words
  %attributes = extractvalue %Table %table, 8
  %attributes_at = getelementptr i64, ptr %words, i64 5
  store [2 x i64] %attributes, ptr %attributes_at
  br label %pointing
pointing:
  %word = phi i64 [ 0, %configure ], [ %next_word, %pointing ]
  %word_at = getelementptr i64, ptr %words, i64 %word
  %pointer_at = getelementptr ptr, ptr %pointers, i64 %word
  store ptr %word_at, ptr %pointer_at
  %next_word = add i64 %word, 1
  %more_words = icmp slt i64 %next_word, %key_start
  br i1 %more_words, label %pointing, label %launching
launching:
  %launch = extractvalue %Table %table, 6
  %function = extractvalue %Table %table, 7
  %parameters = getelementptr ptr, ptr %pointers, i64 8
  %thread = call ptr @PyEval_SaveThread()  ; the driver blocks when its queue is full
  %status = call i32 %launch(ptr %words, ptr %function, ptr %parameters, ptr null)
  call void @PyEval_RestoreThread(ptr %thread)
  %refused = icmp ne i32 %status, 0
  br i1 %refused, label %fall_back, label %launched
launched:
  %after = extractvalue %Table %table, 9
  %nothing_after = icmp eq ptr %after, null
  br i1 %nothing_after, label %done, label %finishing
finishing:
  %finished = call ptr @PyObject_Vectorcall(ptr %after, ptr %arguments, i64 %given, ptr null)
  ret ptr %finished
done:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
declined:
  %error = call ptr @PyErr_Occurred()
  %no_error = icmp eq ptr %error, null
  br i1 %no_error, label %fall_back, label %classify
classify:
  %ordinary = load ptr, ptr @PyExc_Exception
  %matches = call i32 @PyErr_ExceptionMatches(ptr %ordinary)
  %interrupted = icmp eq i32 %matches, 0
  br i1 %interrupted, label %raise, label %forget
raise:
  ret ptr null
forget:
  call void @PyErr_Clear()
  br label %fall_back
fall_back:
  %full_path = extractvalue %Table %table, 4
  %result = call ptr @PyObject_Vectorcall(ptr %full_path, ptr %arguments, i64 %given, ptr %keywords)
  ret ptr %result
}
